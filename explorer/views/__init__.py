"""What the widget, the report and the commands share: HTML, labels, grouped obstacles, and reading what people type."""
