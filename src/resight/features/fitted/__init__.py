"""Each recipe's vocabulary and whitening, as `scripts/fit_recipe.py` writes them."""
