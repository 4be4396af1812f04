# Every chapter at its defaults.
all: {}
