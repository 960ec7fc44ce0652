"""Following sizes through a whole graph, what they rest on, and which nodes that makes foldable or fragile."""
