"""The fields that a snapshot keeps of each kind of object. Every other field is dropped.

A dict is an object, a list of one item is an array, and anything else is a type. A name that ends
in `!` is required, as in the Kubernetes API. A name that ends in `*` is added empty if absent,
so its type has no required field.
"""

from typing import Any, NamedTuple


class Timestamp(str):
    """An RFC 3339 time."""

    __slots__ = ()


class Quantity(str):
    """A Kubernetes quantity, such as `500m` or `24Mi`."""

    __slots__ = ()


type Fields = dict[str, Any]


def _declare_fields(field_type: Any, names: str) -> Fields:
    """Return the space-separated `names` as fields of `field_type`."""
    return dict.fromkeys(names.split(), field_type)


_STRING_MAP = dict[str, str]
_QUANTITIES = dict[str, Quantity]
_INT_OR_STRING = int | str

_REQUIREMENT = _declare_fields(str, "key! operator!") | {"values": [str]}
_LABEL_SELECTOR = {"matchLabels": _STRING_MAP, "matchExpressions": [_REQUIREMENT]}
_NODE_SELECTOR_TERM = _declare_fields([_REQUIREMENT], "matchExpressions matchFields")
_NODE_SELECTOR = {"nodeSelectorTerms*": [_NODE_SELECTOR_TERM]}
_CONDITION = (
    _declare_fields(str, "type! status! reason message")
    | _declare_fields(Timestamp, "lastTransitionTime lastUpdateTime lastHeartbeatTime")
)  # fmt: skip
_CONDITIONS = {"conditions": [_CONDITION]}
_REFERENCE = _declare_fields(str, "apiVersion kind namespace name uid fieldPath")
_TEMPLATE_METADATA = _declare_fields(_STRING_MAP, "labels annotations")
_METADATA = {
    **_declare_fields(str, "name! namespace uid resourceVersion"),
    **_declare_fields(Timestamp, "creationTimestamp deletionTimestamp"),
    **_declare_fields(int, "generation deletionGracePeriodSeconds"),
    **_TEMPLATE_METADATA,
    "ownerReferences": [_declare_fields(str, "apiVersion kind! name! uid") | {"controller": bool}],
}
_MANAGED_FIELDS_ENTRY = {
    **_declare_fields(str, "manager operation subresource"),
    "time": Timestamp,
    "fieldsV1": _declare_fields(dict[str, Any], "f:spec f:data f:binaryData f:revision"),
}
_MANAGED_METADATA = _METADATA | {"managedFields": [_MANAGED_FIELDS_ENTRY]}

_HANDLER = {
    "exec": {"command": [str]},
    "httpGet": {
        **_declare_fields(str, "path host scheme"),
        "port!": _INT_OR_STRING,
        "httpHeaders": [_declare_fields(str, "name! value")],
    },
    "tcpSocket": {"port!": _INT_OR_STRING, "host": str},
    "grpc": {"port!": int, "service": str},
}
_PROBE = _HANDLER | _declare_fields(
    int, "initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold"
)
_SECURITY_CONTEXT = {
    **_declare_fields(int, "runAsUser runAsGroup fsGroup"),
    **_declare_fields(
        bool, "runAsNonRoot readOnlyRootFilesystem privileged allowPrivilegeEscalation"
    ),
    "supplementalGroups": [int],
    "capabilities": _declare_fields([str], "add drop"),
    "seccompProfile": {"type": str},
}
_RESOURCES = _declare_fields(_QUANTITIES, "requests limits")
_SOURCE = {"name": str, "optional": bool}
_ENVIRONMENT_VARIABLE = {
    **_declare_fields(str, "name! value"),
    "valueFrom": {
        **_declare_fields(_SOURCE | {"key!": str}, "configMapKeyRef secretKeyRef"),
        "fieldRef": {"fieldPath": str},
        "resourceFieldRef": _declare_fields(str, "containerName resource"),
    },
}
_CONTAINER = {
    **_declare_fields(str, "name! image imagePullPolicy restartPolicy workingDir"),
    **_declare_fields([str], "command args"),
    **_declare_fields(_PROBE, "livenessProbe readinessProbe startupProbe"),
    "env": [_ENVIRONMENT_VARIABLE],
    "envFrom": [_declare_fields(_SOURCE, "configMapRef secretRef") | {"prefix": str}],
    "ports": [
        _declare_fields(int, "containerPort! hostPort")
        | _declare_fields(str, "name protocol hostIP")
    ],
    "resources": _RESOURCES,
    "lifecycle": _declare_fields(_HANDLER, "postStart preStop"),
    "securityContext": _SECURITY_CONTEXT,
    "volumeMounts": [_declare_fields(str, "name! mountPath! subPath") | {"readOnly": bool}],
}
_PROJECTION = _SOURCE | {"items": [_declare_fields(str, "key! path")], "defaultMode": int}
_VOLUME_SOURCES = {
    "hostPath": _declare_fields(str, "path type"),
    "nfs": _declare_fields(str, "server path") | {"readOnly": bool},
    "csi": {"driver": str, "readOnly": bool},
}
_VOLUME = {
    "name!": str,
    "configMap": _PROJECTION,
    "secret": _PROJECTION | {"secretName": str},
    "projected": {"sources": [_declare_fields(_PROJECTION, "configMap secret")]},
    "persistentVolumeClaim": {"claimName!": str, "readOnly": bool},
    "emptyDir": {"medium": str, "sizeLimit": Quantity},
    "ephemeral": {},
    **_VOLUME_SOURCES,
}
# Preferred terms never keep a pod from being scheduled.
REQUIRED_TERMS_KEY = "requiredDuringSchedulingIgnoredDuringExecution"
_POD_AFFINITY_TERM = {
    **_declare_fields(_LABEL_SELECTOR, "labelSelector namespaceSelector"),
    **_declare_fields([str], "namespaces matchLabelKeys"),
    "topologyKey!": str,
}
_POD_SPEC = {
    **_declare_fields(str, "nodeName schedulerName serviceAccountName restartPolicy dnsPolicy"),
    **_declare_fields(str, "hostname subdomain priorityClassName runtimeClassName"),
    **_declare_fields(int, "priority activeDeadlineSeconds terminationGracePeriodSeconds"),
    **_declare_fields(bool, "hostNetwork automountServiceAccountToken"),
    **_declare_fields([_CONTAINER], "containers* initContainers"),
    **_declare_fields([{"name": str}], "imagePullSecrets schedulingGates"),
    "volumes": [_VOLUME],
    "nodeSelector": _STRING_MAP,
    "affinity": {
        "nodeAffinity": {REQUIRED_TERMS_KEY: _NODE_SELECTOR},
        **_declare_fields(
            {REQUIRED_TERMS_KEY: [_POD_AFFINITY_TERM]}, "podAffinity podAntiAffinity"
        ),
    },
    "tolerations": [_declare_fields(str, "key operator value effect") | {"tolerationSeconds": int}],
    "topologySpreadConstraints": [
        _declare_fields(str, "topologyKey! whenUnsatisfiable")
        | _declare_fields(int, "maxSkew minDomains")
        | {"labelSelector": _LABEL_SELECTOR}
    ],
    "readinessGates": [{"conditionType!": str}],
    "overhead": _QUANTITIES,
    "resources": _RESOURCES,
    "securityContext": _SECURITY_CONTEXT,
    "dnsConfig": _declare_fields([str], "nameservers searches")
    | {"options": [_declare_fields(str, "name value")]},
    "hostAliases": [{"ip": str, "hostnames": [str]}],
}
_CONTAINER_STATE = {
    "waiting": _declare_fields(str, "reason message"),
    "running": {"startedAt": Timestamp},
    "terminated": _declare_fields(int, "exitCode! signal")
    | _declare_fields(str, "reason message")
    | _declare_fields(Timestamp, "startedAt finishedAt"),
}
_CONTAINER_STATUS = {
    **_declare_fields(str, "name! image"),
    **_declare_fields(bool, "ready started"),
    **_declare_fields(_CONTAINER_STATE, "state* lastState"),
    "restartCount": int,
}
_POD_STATUS = {
    **_declare_fields(str, "phase reason message hostIP podIP nominatedNodeName qosClass"),
    **_declare_fields([_CONTAINER_STATUS], "containerStatuses initContainerStatuses"),
    **_CONDITIONS,
    "startTime": Timestamp,
    "podIPs": [{"ip!": str}],
}
_TEMPLATE = {"metadata": _TEMPLATE_METADATA, "spec*": _POD_SPEC}

_CLAIM_SPEC = {
    **_declare_fields(str, "storageClassName volumeName volumeMode"),
    "accessModes": [str],
    "resources": _RESOURCES,
    "selector": _LABEL_SELECTOR,
}
_STRATEGY = {
    "type": str,
    "rollingUpdate": _declare_fields(_INT_OR_STRING, "maxSurge maxUnavailable partition"),
}
_CONTROLLER_SPEC = {
    **_declare_fields(int, "replicas minReadySeconds progressDeadlineSeconds"),
    **_declare_fields(str, "serviceName podManagementPolicy"),
    **_declare_fields(_STRATEGY, "strategy updateStrategy"),
    "ordinals": {"start": int},
    "paused": bool,
    "selector": _LABEL_SELECTOR,
    "template": _TEMPLATE,
    "volumeClaimTemplates": [{"metadata": {"name": str}, "spec": _CLAIM_SPEC}],
}
_CONTROLLER_STATUS = {
    **_declare_fields(int, "replicas readyReplicas availableReplicas unavailableReplicas"),
    **_declare_fields(int, "updatedReplicas currentReplicas desiredNumberScheduled numberReady"),
    **_declare_fields(int, "currentNumberScheduled updatedNumberScheduled numberAvailable"),
    **_declare_fields(str, "currentRevision updateRevision"),
    **_CONDITIONS,
}
_CONTROLLER = {
    "spec*": _CONTROLLER_SPEC,
    "status": _CONTROLLER_STATUS | {"observedGeneration": int},
}
_JOB_SPEC = {
    **_declare_fields(int, "parallelism completions backoffLimit activeDeadlineSeconds"),
    "suspend": bool,
    "template": _TEMPLATE,
}
_JOB = {
    "spec*": _JOB_SPEC,
    "status": _declare_fields(int, "active ready succeeded failed")
    | _declare_fields(Timestamp, "startTime completionTime")
    | _CONDITIONS,
}
_CRON_JOB = {
    "spec*": {
        **_declare_fields(str, "schedule timeZone concurrencyPolicy"),
        "startingDeadlineSeconds": int,
        "suspend": bool,
        "jobTemplate": {"spec*": _JOB_SPEC},
    },
    "status": _declare_fields(Timestamp, "lastScheduleTime lastSuccessfulTime")
    | {"active": [_REFERENCE]},
}
_METRIC_VALUE = {
    **_declare_fields(Quantity, "value averageValue"),
    "type": str,
    "averageUtilization": int,
}
_METRIC = {"type": str} | _declare_fields(
    _declare_fields(_METRIC_VALUE, "target current") | {"name": str, "metric": {"name": str}},
    "resource containerResource pods object external",
)
_AUTOSCALER = {
    "spec!": {
        **_declare_fields(int, "minReplicas maxReplicas! targetCPUUtilizationPercentage"),
        "scaleTargetRef!": _declare_fields(str, "apiVersion kind! name!"),
        "metrics": [_METRIC],
    },
    "status": {
        **_declare_fields(int, "currentReplicas desiredReplicas currentCPUUtilizationPercentage"),
        **_CONDITIONS,
        "lastScaleTime": Timestamp,
        "currentMetrics": [_METRIC],
    },
}

_PORT = _declare_fields(str, "name protocol appProtocol")
_SERVICE_SPEC = {
    **_declare_fields(
        str, "type clusterIP externalName internalTrafficPolicy externalTrafficPolicy"
    ),
    "clusterIPs": [str],
    "selector": _STRING_MAP,
    "publishNotReadyAddresses": bool,
    "ports": [_PORT | _declare_fields(int, "port! nodePort") | {"targetPort": _INT_OR_STRING}],
}
_ENDPOINT = {
    **_declare_fields(str, "hostname nodeName"),
    "addresses*": [str],
    "conditions": _declare_fields(bool, "ready serving terminating"),
    "targetRef": _REFERENCE,
}
_INGRESS_BACKEND = {
    "service": {"name!": str, "port": {"name": str, "number": int}},
    "resource": _declare_fields(str, "kind name"),
}
_INGRESS_PATH = _declare_fields(str, "path pathType") | {"backend*": _INGRESS_BACKEND}
_INGRESS_SPEC = {
    "ingressClassName": str,
    "defaultBackend": _INGRESS_BACKEND,
    "tls": [{"hosts": [str], "secretName": str}],
    "rules": [{"host": str, "http": {"paths*": [_INGRESS_PATH]}}],
}
_ROUTE_REFERENCE = _declare_fields(str, "group kind namespace name!") | _declare_fields(
    int, "port weight"
)
_ROUTE_RULE = {
    "matches": [{"path": _declare_fields(str, "type value")}],
    "backendRefs": [_ROUTE_REFERENCE],
}
_HTTP_ROUTE = {
    "spec*": {"hostnames": [str], "parentRefs": [_ROUTE_REFERENCE], "rules": [_ROUTE_RULE]},
    "status": {"parents": [_CONDITIONS | {"parentRef": _ROUTE_REFERENCE}]},
}
_POLICY_PEER = _declare_fields(_LABEL_SELECTOR, "podSelector namespaceSelector") | {
    "ipBlock": {"cidr!": str, "except": [str]}
}
_POLICY_RULE = _declare_fields([_POLICY_PEER], "from to") | {
    "ports": [{"protocol": str, "port": _INT_OR_STRING, "endPort": int}]
}
_POLICY_SPEC = {
    **_declare_fields([_POLICY_RULE], "ingress egress"),
    "podSelector*": _LABEL_SELECTOR,
    "policyTypes": [str],
}

_CLAIM = {
    "spec*": _CLAIM_SPEC,
    "status": _CONDITIONS | {"phase": str, "capacity": _QUANTITIES, "accessModes": [str]},
}
_PERSISTENT_VOLUME = {
    "spec*": {
        **_declare_fields(str, "storageClassName volumeMode persistentVolumeReclaimPolicy"),
        **_VOLUME_SOURCES,
        "local": {"path": str},
        "accessModes": [str],
        "capacity": _QUANTITIES,
        "claimRef": _REFERENCE,
        "nodeAffinity": {"required": _NODE_SELECTOR},
    },
    "status": _declare_fields(str, "phase reason message"),
}
_QUOTA = {
    "spec*": {
        "hard": _QUANTITIES,
        "scopes": [str],
        "scopeSelector": {
            "matchExpressions": [_declare_fields(str, "scopeName operator") | {"values": [str]}]
        },
    },
    "status": _declare_fields(_QUANTITIES, "hard used"),
}
_LIMIT = _declare_fields(_QUANTITIES, "min max default defaultRequest maxLimitRequestRatio")
_NODE = {
    "spec*": {
        "unschedulable": bool,
        "taints": [_declare_fields(str, "key! value effect!") | {"timeAdded": Timestamp}],
    },
    "status": {
        **_declare_fields(_QUANTITIES, "allocatable capacity"),
        **_CONDITIONS,
        "addresses": [_declare_fields(str, "type! address!")],
        "nodeInfo": _declare_fields(str, "kubeletVersion containerRuntimeVersion"),
    },
}
_EVENT_SOURCE = _declare_fields(str, "component host")
_COMMON_EVENT_FIELDS = {
    **_declare_fields(str, "type reason reportingInstance"),
    "eventTime": Timestamp,
    "series": {"count": int, "lastObservedTime": Timestamp},
}
_CORE_EVENT_FIELDS = {
    **_declare_fields(str, "message reportingComponent"),
    **_declare_fields(Timestamp, "firstTimestamp lastTimestamp"),
    "involvedObject": _REFERENCE,
    "source": _EVENT_SOURCE,
    "count": int,
}
# The fields of an events.k8s.io Event, with their names in a core Event.
CORE_EVENT_FIELD_NAMES = {
    "note": "message",
    "regarding": "involvedObject",
    "reportingController": "reportingComponent",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
    "deprecatedSource": "source",
    "deprecatedCount": "count",
}
_EVENT = (
    _COMMON_EVENT_FIELDS
    | _CORE_EVENT_FIELDS
    | {name: _CORE_EVENT_FIELDS[core_name] for name, core_name in CORE_EVENT_FIELD_NAMES.items()}
)


class Kind(NamedTuple):
    """A kind of object: where the API serves it, and the fields that are kept."""

    api_version: str
    resource: str
    fields: Fields
    is_namespaced: bool = True


def _define_kind(
    api_version: str, resource: str, fields: Fields, *, is_namespaced: bool = True
) -> Kind:
    return Kind(api_version, resource, {"metadata!": _MANAGED_METADATA} | fields, is_namespaced)


# Only controllers write these kinds, so their managed fields identify no change.
_UNMANAGED = {"metadata!": _METADATA}
KINDS = {
    "Pod": _define_kind("v1", "pods", _UNMANAGED | {"spec*": _POD_SPEC, "status": _POD_STATUS}),
    "Event": _define_kind("v1", "events", _UNMANAGED | _EVENT),
    "Deployment": _define_kind("apps/v1", "deployments", _CONTROLLER),
    "StatefulSet": _define_kind("apps/v1", "statefulsets", _CONTROLLER),
    "DaemonSet": _define_kind("apps/v1", "daemonsets", _CONTROLLER),
    "ReplicaSet": _define_kind("apps/v1", "replicasets", _UNMANAGED | _CONTROLLER),
    "ControllerRevision": _define_kind(
        "apps/v1",
        "controllerrevisions",
        {"revision": int, "data": {"spec": {"template": _TEMPLATE}}},
    ),
    "Job": _define_kind("batch/v1", "jobs", _JOB),
    "CronJob": _define_kind("batch/v1", "cronjobs", _CRON_JOB),
    "HorizontalPodAutoscaler": _define_kind(
        "autoscaling/v2", "horizontalpodautoscalers", _AUTOSCALER
    ),
    "Service": _define_kind("v1", "services", {"spec*": _SERVICE_SPEC}),
    "EndpointSlice": _define_kind(
        "discovery.k8s.io/v1",
        "endpointslices",
        _UNMANAGED
        | {"addressType": str, "endpoints": [_ENDPOINT], "ports": [_PORT | {"port": int}]},
    ),
    "Ingress": _define_kind("networking.k8s.io/v1", "ingresses", {"spec*": _INGRESS_SPEC}),
    "HTTPRoute": _define_kind("gateway.networking.k8s.io/v1", "httproutes", _HTTP_ROUTE),
    "NetworkPolicy": _define_kind(
        "networking.k8s.io/v1", "networkpolicies", {"spec*": _POLICY_SPEC}
    ),
    "ConfigMap": _define_kind("v1", "configmaps", _declare_fields(_STRING_MAP, "data binaryData")),
    "ServiceAccount": _define_kind("v1", "serviceaccounts", {"imagePullSecrets": [{"name": str}]}),
    "ResourceQuota": _define_kind("v1", "resourcequotas", _QUOTA),
    "LimitRange": _define_kind(
        "v1", "limitranges", {"spec*": {"limits": [_LIMIT | {"type": str}]}}
    ),
    "PersistentVolumeClaim": _define_kind("v1", "persistentvolumeclaims", _CLAIM),
    "PersistentVolume": _define_kind(
        "v1", "persistentvolumes", _PERSISTENT_VOLUME, is_namespaced=False
    ),
    "StorageClass": _define_kind(
        "storage.k8s.io/v1",
        "storageclasses",
        _declare_fields(str, "provisioner volumeBindingMode"),
        is_namespaced=False,
    ),
    "Node": _define_kind("v1", "nodes", _NODE, is_namespaced=False),
    "Namespace": _define_kind("v1", "namespaces", _UNMANAGED, is_namespaced=False),
}
