"""scikit-learn's own tests, run against jaxlin's classes."""
