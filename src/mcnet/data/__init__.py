"""The store, the sampler, augmentation and pseudo labels: out comes a `Batch`."""
