# names
fc.Dense: 'fc.Linear'
h.: layers.
