#include "web/assets.h"

#define EMBED(name, path) \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" #name "_end:\n.popsection"); \
    extern const char(name)[] __attribute__((visibility("hidden"))), name##_end[] __attribute__((visibility("hidde" \
                                                                                                            "n")))
#define CONTENT(name) ((struct str){name, (uintptr_t)name##_end - (uintptr_t)(name)})

EMBED(web_index, "daemon/web/index.html");
EMBED(web_unbuilt, "daemon/web/unbuilt.html");
EMBED(web_icon, "daemon/web/icon.svg");
EMBED(web_script, WEB_DIST "/app.js");
EMBED(web_style, WEB_DIST "/app.css");
EMBED(web_report, WEB_DIST "/report.html");

struct web_asset web_asset_at(const char *path)
{
    if (strcmp(path, "/app.js") == 0)
        return (struct web_asset){"text/javascript; charset=utf-8", CONTENT(web_script)};
    if (strcmp(path, "/app.css") == 0)
        return (struct web_asset){"text/css; charset=utf-8", CONTENT(web_style)};
    if (strcmp(path, "/icon.svg") == 0)
        return (struct web_asset){"image/svg+xml", CONTENT(web_icon)};
    return (struct web_asset){"text/html; charset=utf-8",
                              CONTENT(web_script).len ? CONTENT(web_index) : CONTENT(web_unbuilt)};
}

struct str web_report_template(void)
{
    return CONTENT(web_report);
}
