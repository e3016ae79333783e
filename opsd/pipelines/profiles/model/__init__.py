"""The models, as serving loads them."""
