#!/bin/sh
# Fails if an #include points up the list of layers in docs/architecture.md, if the engine's folders form a cycle,
# if files include each other in a circle, or if two structs have one name.
set -eu
cd "$(dirname "$0")/.."

status=0

# forbid FOLDER PATTERN: no file under FOLDER includes a header whose name starts with PATTERN.
forbid() {
    if grep -rHnE --include='*.[ch]' --include='*.cc' "^#include [<\"]($2)" "$1"; then
        echo "$1 may not depend on the headers above" >&2
        status=1
    fi
}

protocol='proto/|protobuf-c/|[a-z_]*\.pb-c\.h'
forbid daemon/base "client/|server/|jobs/|runner/|web/|engine/|uv\.h|$protocol"
forbid daemon/engine "client/|server/|jobs/|runner/|web/|uv\.h|$protocol"
forbid daemon/web "client/|server/|jobs/|runner/|engine/|uv\.h|$protocol"
forbid proto 'client/|server/|jobs/|runner/|web/|uv\.h'
# A kind's table names the members of its analysis's options. The client's link shows that it uses no more than that.
for file in proto/*.[ch]; do
    forbid "$file" engine/
done
forbid daemon/runner 'client/|server/|jobs/|uv\.h'
forbid daemon/jobs 'client/|server/|engine/'
forbid daemon/server 'client/|engine/'
forbid client 'server/|jobs/|runner/|web/|engine/|uv\.h'

grep -roE --include='*.[ch]' '^#include "engine/[a-z_]+' daemon/engine |
    sed -E 's|^daemon/engine/([a-z_]+)/.*"engine/|\1 |' | tsort >/dev/null || status=1

# A .c file and its header count as one. tsort lists the files of each circle.
grep -roE --include='*.[ch]' --include='*.cc' '^#include "[^"]+"' client daemon proto |
    sed -E 's|^daemon/||; s|\.[a-z]+:#include "| |; s|\.h"$||' | tsort >/dev/null || {
    echo "the files above include each other in a circle" >&2
    status=1
}
twice=$(grep -rhoP --include='*.[ch]' '^struct \K\w+(?= \{)' client daemon proto | sort | uniq -d)
if [ -n "$twice" ]; then
    echo "two structs share each of these names: $twice" >&2
    status=1
fi
exit $status
