"""What the widget, the report and the commands share: HTML, labels, and reading what people type."""
