#!/bin/sh
# spellings.sh [ENGINE]   Fails if code that should work on the model knows how msprobe spells things, or an op's name.
set -eu
cd "${1:-$(dirname "$0")/../daemon/engine}"

status=0

# forbid WHAT ALLOWED PATTERN: PATTERN occurs only in files whose path starts with ALLOWED. Comments may say anything.
forbid() {
    files=$(grep -rlP --include='*.[ch]' "$3" . | grep -vE "^\./($2)") || true
    for file in $files; do
        if perl -0pe 's{("(?:\\.|[^"\\\n])*")|/\*.*?\*/}{$1 // "\n" x ($& =~ tr/\n//)}gse' "$file" | grep -HnP --label="$file" "$3"; then
            echo "$1" >&2
            status=1
        fi
    done
}

spellers='formats/|report/'
labels='(\b|_)(label|suffix)\b'
searches='str_(pop_\w+|segment\w*|contains\w*|starts_with|ends_with|find\w*|to_u64)|scan_\w+|str[rn]?(chr|str|cmp)'

forbid "Only formats/ and report/ may use Python's values; give the model a typed field" "$spellers" \
    'pyval|pyjson|pymember|\bPY_[A-Z]|->leaf\b|#include "engine/formats/(json|msprobe)/'
forbid "Only formats/ and report/ may name msprobe's files; ask the dump's format" "$spellers" \
    '(dump|debug|stack|construct)\.json|dump_tensor_data'
forbid "Only formats/ and report/ may take a label apart; give the model a typed field" "$spellers|model/op_table|topo/matrix" \
    "\\b($searches)\\([^,;]*$labels|\"\\.?(Module|Cell|Distributed|Functional|Tensor|Torch|torch)\\.|\"\\.(forward|backward|input|output|parameters\\w*)\\b"

# An op's name is tested where its callee's name meets a text, and wherever a name from the table stands in a test.
compares="str_(equal|is_one_of|contains\\w*|starts_with|ends_with|find\\w*)|str(n?cmp|str)"
names=$(grep -ohP '(\.names = |^ *\{?)"\K[a-z0-9_ ]+(?=")' model/op_table*.c | tr -s ' \n' '\n' | grep -E '_.|.{7}' | sort -u | paste -sd'|')
forbid "Only the op table may test an op's name; give its row a trait" 'model/(op|call)|formats/' \
    "\\b($compares)\\(&?[^,;]*(callee|op)(->|\\.)(name|word|label|names)\\b[^;]*\"|\\b($compares)\\([^;]*\"_*($names)_*\""
exit $status
