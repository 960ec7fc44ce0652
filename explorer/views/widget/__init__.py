"""`explore` and its machinery: the link to the browser, background runs, and the lists and figures of tabs."""
