"""The objective on a data set, its derivatives, and the sums that fits share."""
