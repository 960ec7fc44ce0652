"""The dialogs, and the work with files that is done in them. Any tab may open one."""
