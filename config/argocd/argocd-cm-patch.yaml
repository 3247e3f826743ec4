# kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm-patch.yaml
data:
  resource.customizations.health.waybill.dev_DeliveryPolicy: |
    -- Argo CD health of a DeliveryPolicy. It gates on Programmed, not Ready: the audit can depend on
    -- consumers that a later sync wave has yet to deploy.
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for Waybill" }
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local accepted, programmed = conditions.Accepted, conditions.Programmed
    if programmed.status == "True" then
      return { status = "Healthy", message = status.summary }
    end

    local cause = programmed
    if accepted.status ~= "True" then
      cause = accepted
    end
    -- These mend themselves as the rest of a sync arrives.
    local passing = { Progressing = true, Deleting = true, ConnectionNotFound = true, SecretNotFound = true, SourceMissing = true }
    if passing[cause.reason] then
      return { status = "Progressing", message = cause.message }
    end
    if cause.reason == "ApprovalRequired" then
      return { status = "Suspended", message = cause.message }
    end
    return { status = "Degraded", message = cause.message }
