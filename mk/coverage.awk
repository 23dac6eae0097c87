# Sums an lcov summary by top folder, and fails if one is below `target` percent.

/^SF:/ { folder = substr($0, length("SF:" root) + 1); sub("/.*", "", folder) }
/^LF:/ { lines[folder] += substr($0, 4) }
/^LH:/ { run[folder] += substr($0, 4) }

END {
    count = split("daemon client proto", folders)
    for (i = 1; i <= count; i++) {
        folder = folders[i]
        share = lines[folder] ? 100 * run[folder] / lines[folder] : 0
        printf "%-8s %5.1f%%  %d of %d lines%s\n", folder "/", share, run[folder], lines[folder], \
            share < target ? ", below " target "%" : ""
        failed += share < target
    }
    exit failed > 0
}
