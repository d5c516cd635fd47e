"""Video to features: recipes, feature files, backbones and the runtimes that run them."""
