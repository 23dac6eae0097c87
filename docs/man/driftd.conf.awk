# Turns conf/driftd.conf, in which a comment comes before the keys that it explains, into its man page.

function roff(text) {
    gsub(/-/, "\\-", text)
    gsub(/`/, "", text)
    return "\\&" text
}

function end_paragraph() {
    if (comment != "")
        printf "%s%s", keys ? "" : ".PP\n", comment
    comment = ""
    keys = 0
}

BEGIN {
    print ".TH DRIFTD.CONF 5 \"\" \"drift " version "\"\n.ad l"
    print ".SH NAME\ndriftd.conf \\- the settings of driftd\n.SH DESCRIPTION"
}
/^## / { print ".SS " roff(substr($0, 4)) }
/^# / { comment = comment roff(substr($0, 3)) "\n" }
/^#[a-z]/ { print (keys++ ? ".TQ" : ".TP") "\n.B " roff(substr($0, 2)) }
/^#?$/ { end_paragraph() }
END {
    end_paragraph()
    print ".SH SEE ALSO\n.BR drift (1),\n.BR driftd (8)"
}
