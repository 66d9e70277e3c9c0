"""A mixture of distributions with independent columns, also known as a latent class model."""
