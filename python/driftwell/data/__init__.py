"""Users' data on the way in and results on the way out: times, dates, labels and tables."""
