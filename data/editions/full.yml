# Every chapter at its defaults.
