import { render } from "preact";
import { App } from "./App";
import { startSession } from "./core/session";
import { applyTheme } from "./ui/theme";

applyTheme();
startSession();
render(<App />, document.body);
