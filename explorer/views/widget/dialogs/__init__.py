"""One file for each kind of dialog, with the work that is done in it. Any tab may open one."""
