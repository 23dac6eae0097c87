#!/bin/sh
# check-vectorised.sh OBJDUMP OBJECT: fails unless each loop of the portable kernel uses NEON.
set -eu

objdump=$1
object=$2

expect() {
    if ! "$objdump" --disassemble="$1" "$object" | grep -Eq "$2"; then
        echo "$1 is not vectorised: no instruction matches $2" >&2
        exit 1
    fi
}

expect plain_sum_floats 'fdiv\s+v[0-9]+\.4s'
expect plain_sum_floats 'fmul\s+v[0-9]+\.2d'
expect plain_sum_doubles 'fdiv\s+v[0-9]+\.2d'
expect plain_sum_doubles 'fmul\s+v[0-9]+\.2d'
expect plain_sum_equal_floats 'fmul\s+v[0-9]+\.2d'
expect plain_widen_float16 'fmul\s+v[0-9]+\.4s'
expect plain_widen_bfloat16 'sh(l|ll)2?\s+v[0-9]+\.4s'
echo "The portable kernel is vectorised for aarch64."
