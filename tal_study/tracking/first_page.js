// Runs before MLflow's UI does, and fills in what the browser has not stored yet.
({ address, study, experiment, view }) => {
  if (!location.hash) history.replaceState(null, "", address);
  const stored = localStorage;
  stored["mlflow.workflowType_v1"] ??= '"machine_learning"'; // links drop this choice from the address
  stored["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true"; // its panel would cover the accuracies
  stored["runs_page.page_size_v0"] ??= "500"; // charts show only the runs that are loaded

  // After a reload or Back, the UI shows the browser's own view in place of the saved one. It files that under the
  // experiment's number, which all studies share, so each study's is put aside while another is served.
  const own = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  const owner = stored[`talStudy.owner.${experiment}`] ?? study;
  if (owner !== study) {
    stored[`talStudy.view.${owner}`] = stored[own] ?? "";
    stored[own] = stored[`talStudy.view.${study}`] ?? "";
  }
  stored[own] ||= view;
  stored[`talStudy.owner.${experiment}`] = study;
}
