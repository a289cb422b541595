"""A pure pass from forward ops to the ops that compute the gradients of their inputs."""
