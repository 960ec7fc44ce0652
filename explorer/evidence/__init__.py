"""Running two models on the same inputs."""
