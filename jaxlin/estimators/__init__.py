"""scikit-learn's conventions. Each estimator names a loss and a penalty."""
