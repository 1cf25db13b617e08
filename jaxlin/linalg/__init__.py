"""Factorisations and linear solves, each once. They know nothing of models or storage."""
