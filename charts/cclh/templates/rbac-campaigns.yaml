{{- /* Granted even if campaigns are disabled, so that the operator can report that in their status. */}}
{{- define "cclh.campaignRules" }}
  - {apiGroups: [cclh.dev], resources: [rcacampaigns], verbs: [get, list, watch]}
  - {apiGroups: [cclh.dev], resources: [rcacampaigns/status], verbs: [update]}
{{- end }}

{{- define "cclh.chaosRules" }}
  - {apiGroups: [chaos-mesh.org], resources: [stresschaos, networkchaos, podchaos, iochaos, dnschaos, httpchaos], verbs: [list, create, delete]}
  # To detect other experiments, which would invalidate a case's label.
  - apiGroups: [chaos-mesh.org]
    resources: [timechaos, jvmchaos, kernelchaos, blockchaos, awschaos, azurechaos, gcpchaos, physicalmachinechaos]
    verbs: [list]
  # To read the opt-in label of a namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list]}
{{- end }}

{{- include "cclh.roleAndBinding" (dict "root" . "part" "campaigns" "rules" (include "cclh.campaignRules" .)) }}
{{- if .Values.campaigns.enabled }}
{{- include "cclh.roleAndBinding" (dict "root" . "part" "chaos" "rules" (include "cclh.chaosRules" .)) }}
{{- end }}
