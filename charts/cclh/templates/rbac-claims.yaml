{{- define "cclh.claimRules" }}
  # The Lease cclh-owner names the release that acts in a namespace. Changing the owner references
  # of an object can require the permission to delete it.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cclh-owner], verbs: [get, patch, delete]}
  {{- include "cclh.ownRoleRule" (dict "root" . "part" "claims") }}
{{- end }}
{{- include "cclh.roleAndBinding" (dict "root" . "part" "claims" "rules" (include "cclh.claimRules" .)) }}
