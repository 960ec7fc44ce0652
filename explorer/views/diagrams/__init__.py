"""Drawing nodes, patterns and numbers as SVG."""
