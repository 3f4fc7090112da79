"""Recipes, presets, the card and the model folder. Never imports TensorFlow."""
