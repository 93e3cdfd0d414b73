// The plugin holds no routing policy. It sends the router what only the host knows, and blocks runs that bypass it.

import { recordTrigger, wrapStreamFunction } from "./headers.js";
import { PROVIDER_ID } from "./router.js";
import { checkRun } from "./runs.js";
import { createSearchProvider, injectSessionId } from "./search.js";

export default {
  id: PROVIDER_ID,
  name: PROVIDER_ID,
  register(api) {
    const getConfig = () => api.runtime?.config?.current?.() ?? api.config;
    api.registerProvider({
      id: PROVIDER_ID,
      label: PROVIDER_ID,
      auth: [],
      wrapStreamFn: wrapStreamFunction,
      wrapSimpleCompletionStreamFn: wrapStreamFunction,
    });
    api.registerWebSearchProvider(createSearchProvider(getConfig));
    api.on("before_model_resolve", (_event, run) => recordTrigger(run));
    api.on("before_agent_run", (_event, run) => {
      recordTrigger(run);
      return checkRun(run, getConfig);
    });
    api.on("before_tool_call", injectSessionId);
  },
};
