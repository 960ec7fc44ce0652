"""The explorer's machinery: the link to the browser, and the state, lists and figures that tabs draw on."""
