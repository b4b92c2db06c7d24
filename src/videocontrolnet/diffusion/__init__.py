"""The protocols that methods see, and the sampler over them."""
