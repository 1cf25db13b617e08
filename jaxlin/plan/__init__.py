"""Which methods a problem gets, and the ladder that runs and judges them."""
