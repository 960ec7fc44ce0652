"""One model seen whole: its sections, its repeats, and where its time goes."""
