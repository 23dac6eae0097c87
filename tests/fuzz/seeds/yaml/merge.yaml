api:
- Distributed.all_reduce
compare_index: [Max diff]
