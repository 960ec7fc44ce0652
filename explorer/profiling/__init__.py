"""One model seen whole: its parts, its repeats, and where its time goes."""
