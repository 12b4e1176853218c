{{/*
Fails if the claim would stay Pending: it names no StorageClass, and the cluster has neither a default
class nor a volume for it. It renders nothing, so the manifests do not depend on the cluster.

A forbidden `lookup` aborts Helm, so there is none with watchNamespaces. Without that value, the chart
grants `list` on both resources, and Kubernetes lets users grant only the permissions that they have.
*/}}
{{- define "cclh.checkDefaultStorageClass" }}
{{- if not (or .Values.storage.volume.storageClass .Values.watchNamespaces) }}
  {{- $name := include "cclh.name" . }}
  {{- $classes := lookup "storage.k8s.io/v1" "StorageClass" "" "" }}
  {{- /* Without a connection to a cluster, as in `helm template`, the result has no items. */}}
  {{- $canBind := not (hasKey $classes "items") }}
  {{- $classNames := list }}
  {{- range $classes.items }}
    {{- $classNames = append $classNames .metadata.name }}
    {{- $annotations := .metadata.annotations | default dict }}
    {{- range list "storageclass.kubernetes.io" "storageclass.beta.kubernetes.io" }}
      {{- if eq (get $annotations (print . "/is-default-class")) "true" }}{{ $canBind = true }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if not $canBind }}
    {{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name }}
    {{- $canBind = or ($claim.spec).volumeName ($claim.spec).storageClassName }}
  {{- end }}
  {{- if not $canBind }}
    {{- range (lookup "v1" "PersistentVolume" "" "").items }}
      {{- $reference := .spec.claimRef | default dict }}
      {{- $isReserved := and (eq (get $reference "namespace") $.Release.Namespace) (eq (get $reference "name") $name) }}
      {{- $isFree := and (eq (.status).phase "Available") (or $isReserved (not $reference)) }}
      {{- if and $isFree (not .spec.storageClassName) (has "ReadWriteOnce" .spec.accessModes) }}{{ $canBind = true }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if not $canBind }}
    {{- fail (print "the cluster has no default StorageClass and no available volume, so the operator's pod would stay Pending. Set storage.volume.storageClass (the cluster has: " (join ", " $classNames | default "none") "), storage.volume.existingClaim, or storage.type=s3. To evaluate without keeping snapshots, set storage.type=ephemeral") }}
  {{- end }}
{{- end }}
{{- end }}
