"""`stlkit reproduce gpu`: the most valuable unfinished work that fits a number of minutes."""
