---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: clustersyncedsecrets.keyferry.io
spec:
  group: keyferry.io
  names:
    categories:
    - keyferry
    kind: ClusterSyncedSecret
    listKind: ClusterSyncedSecretList
    plural: clustersyncedsecrets
    singular: clustersyncedsecret
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.namespaces
      name: Namespaces
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.lastChangeTime
      name: Changed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ClusterSyncedSecret keeps the Secret of the same name current
          in many namespaces. Access is checked as each of them.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ClusterSyncedSecretSpec is a SyncedSecretSpec and the namespaces
              that get it.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations are put on the Secret.
                type: object
              data:
                additionalProperties:
                  description: A Value is a reference, SOURCE:PATH#FIELD, or a template
                    that holds references.
                  maxLength: 16384
                  type: string
                  x-kubernetes-validations:
                  - message: write a reference such as vault:secret/db#password, or
                      a template; plain text goes under literals
                    rule: self.contains(':') || self.contains('<%')
                description: Data maps each key to a reference or a template.
                maxProperties: 500
                type: object
                x-kubernetes-validations:
                - message: a key is made of letters, digits, -, _ and .
                  rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
              dataFrom:
                description: DataFrom lists references whose fields each become a
                  key. Later entries win, and data and literals win over them.
                items:
                  description: A Value is a reference, SOURCE:PATH#FIELD, or a template
                    that holds references.
                  maxLength: 16384
                  type: string
                  x-kubernetes-validations:
                  - message: write a reference such as vault:secret/db#password, or
                      a template; plain text goes under literals
                    rule: self.contains(':') || self.contains('<%')
                maxItems: 500
                type: array
              labels:
                additionalProperties:
                  type: string
                description: Labels are put on the Secret.
                type: object
              literals:
                additionalProperties:
                  type: string
                description: Literals are keys whose text is no secret.
                maxProperties: 500
                type: object
                x-kubernetes-validations:
                - message: a key is made of letters, digits, -, _ and .
                  rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
              namespaceSelector:
                description: NamespaceSelector picks the namespaces. {} picks all
                  but keyferry's own.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              onDelete:
                description: OnDelete is Keep, the default, or Delete to remove the
                  Secret with this object or when its namespace is deselected.
                enum:
                - Keep
                - Delete
                type: string
              serviceAccountName:
                description: 'ServiceAccountName is whom the store sees under an access
                  rule with identity: workload. It is in the Secret''s namespace.'
                pattern: ^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$
                type: string
              type:
                description: Type is the Secret's. The default is Opaque.
                type: string
                x-kubernetes-validations:
                - message: 'keyferry makes no token Secret: use another type'
                  rule: '!(self in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token''])'
            required:
            - namespaceSelector
            type: object
            x-kubernetes-validations:
            - message: 'say what the Secret holds: set data, dataFrom or literals'
              rule: has(self.data) || has(self.dataFrom) || has(self.literals)
          status:
            description: SyncedSecretStatus says whether the Secret is current. It
              changes only when something has.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endTime:
                description: EndTime is when the first of the Secret's issued values
                  ends, however it is renewed.
                format: date-time
                type: string
              lastChangeTime:
                description: LastChangeTime is when the Secret's content last changed.
                format: date-time
                type: string
              namespaces:
                description: Namespaces is how many of a ClusterSyncedSecret's namespaces
                  are current, such as 11/12.
                type: string
              refreshed:
                description: Refreshed is the last value of the keyferry.io/refresh
                  annotation that has been acted on.
                type: string
              version:
                description: Version is the store's version of each secret that was
                  last synced, in the order of their names.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: heartbeats.keyferry.io
spec:
  group: keyferry.io
  names:
    kind: Heartbeat
    listKind: HeartbeatList
    plural: heartbeats
    singular: heartbeat
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .time
      name: Last
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Heartbeat says how recent every WorkloadStatus and the status of every synced Secret are.
          Every user may get it, so it has sources and namespaces only by the hash of their names.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          behind:
            description: Behind are the namespaces for which none of that holds. The
              empty name stands for the cluster's own kinds.
            items:
              type: string
            type: array
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          reads:
            additionalProperties:
              format: date-time
              type: string
            description: Reads has, for each source, a time since which everything
              that is called current has been read.
            type: object
          time:
            description: Time is from when the statuses reflect all that happened
              in the cluster before.
            format: date-time
            type: string
        required:
        - time
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: issuerecords.keyferry.io
spec:
  group: keyferry.io
  names:
    kind: IssueRecord
    listKind: IssueRecordList
    plural: issuerecords
    singular: issuerecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .holder.kind
      name: Kind
      type: string
    - jsonPath: .holder.namespace
      name: Namespace
      type: string
    - jsonPath: .holder.name
      name: Holder
      type: string
    - jsonPath: .values[0].reference
      name: Reference
      type: string
    - jsonPath: .values[0].state
      name: State
      type: string
    - jsonPath: .values[0].endTime
      name: Ends
      type: string
    - jsonPath: .values[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          IssueRecord lists the values that a store has issued for one pod or synced Secret, so that each is issued once,
          renewed and revoked. It is in keyferry's namespace, only keyferry writes it, and it holds no value.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          failure:
            description: Failure is that of the last issue, if it failed.
            properties:
              count:
                description: Count is how many issues in a row have failed.
                format: int32
                type: integer
              message:
                type: string
              reason:
                type: string
              reference:
                type: string
              retryTime:
                format: date-time
                type: string
            required:
            - count
            - message
            - reason
            - reference
            - retryTime
            type: object
          holder:
            description: A Holder is what values are issued for.
            properties:
              kind:
                type: string
              name:
                type: string
              namespace:
                type: string
              uid:
                description: UID is a pod's own. A Secret has its namespace's, since
                  one that is deleted and put back holds the same values.
                type: string
            required:
            - kind
            - name
            - namespace
            - uid
            type: object
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          values:
            description: Values has the oldest first.
            items:
              description: An IssuedValue is one generation of what one reference
                gives.
              properties:
                endTime:
                  format: date-time
                  type: string
                id:
                  description: ID is keyferry's own name for it, and is shown as its
                    version.
                  type: string
                identity:
                  type: string
                issueTime:
                  format: date-time
                  type: string
                lease:
                  description: Lease is what renews and revokes it, encrypted with
                    the installation's key and bound to the holder.
                  format: byte
                  type: string
                leased:
                  description: Leased is set if the store can take it back, which
                    it does unless it is renewed.
                  type: boolean
                message:
                  description: Message is what is wrong with it, if anything.
                  type: string
                reference:
                  description: Reference has no field. Identity is the role that it
                    was issued to and, after a space, any ServiceAccount.
                  type: string
                replaceTime:
                  description: ReplaceTime is from when a new one is due, and EndTime
                    is when it stops working however it is renewed. One that never
                    ends has neither.
                  format: date-time
                  type: string
                state:
                  description: An IssueState is how an issued value stands.
                  type: string
                stopTime:
                  description: StopTime is when it ends for want of renewal. It is
                    set while the store answers, but will not renew it.
                  format: date-time
                  type: string
              required:
              - id
              - issueTime
              - reference
              - state
              type: object
            type: array
        required:
        - holder
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: receipts.keyferry.io
spec:
  group: keyferry.io
  names:
    kind: Receipt
    listKind: ReceiptList
    plural: receipts
    singular: receipt
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .pod
      name: Pod
      type: string
    - jsonPath: .time
      name: Since
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Receipt says which files a pod's reload sidecar has. It is named by the pod's UID, and goes with the pod.
          The webhook writes it for the sidecar, which has no right to the API.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          files:
            description: Files is a keyed digest of them and their versions, in the
              form of the agent's own receipt.
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          pod:
            type: string
          sent:
            description: Sent is the same for newer ones, until the sidecar has put
              them in place and notified the program.
            type: string
          time:
            format: date-time
            type: string
        required:
        - files
        - pod
        - time
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rotations.keyferry.io
spec:
  group: keyferry.io
  names:
    kind: Rotation
    listKind: RotationList
    plural: rotations
    singular: rotation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.changed
      name: Changed
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.trial
      name: Trial
      type: string
    - jsonPath: .status.current
      name: Current
      type: integer
    - jsonPath: .status.stale
      name: Stale
      type: integer
    - jsonPath: .status.startTime
      name: Since
      type: date
    - jsonPath: .status.deadline
      name: Deadline
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Rotation is one new value on its way to the pods that hold an
          older one. Only keyferry writes it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: RotationStatus is all that a new leader needs to carry a
              rotation on.
            properties:
              changed:
                description: Changed is the reference, or the Secret or ConfigMap,
                  that has a new value.
                type: string
              completionTime:
                format: date-time
                type: string
              current:
                description: Current and Stale count the workloads that use the value.
                format: int32
                type: integer
              deadline:
                description: Deadline is when the trials of a single namespace stop
                  holding up the others.
                format: date-time
                type: string
              phase:
                description: A Phase is how far a rotation has come.
                type: string
              stale:
                format: int32
                type: integer
              startTime:
                format: date-time
                type: string
              subjects:
                description: |-
                  Subjects are the secrets behind it, each with a field after # unless all of it is meant.
                  Rotations whose subjects overlap wait for each other's trials.
                items:
                  type: string
                type: array
              trial:
                type: string
              trials:
                description: Trials are the workloads that went first, oldest first.
                  Trial names the last of them.
                items:
                  description: A Trial is a workload that got a value before the others.
                  properties:
                    reached:
                      description: Reached is set once a pod of it has had the value.
                        To take that away before it has passed is to fail it.
                      type: boolean
                    result:
                      description: A Result is what a trial says of the value.
                      type: string
                    startTime:
                      format: date-time
                      type: string
                    workload:
                      description: A Workload names whatever is at the top of some
                        pods, even a bare pod.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - namespace
                      type: object
                  required:
                  - result
                  - startTime
                  - workload
                  type: object
                type: array
            required:
            - changed
            - current
            - phase
            - stale
            - startTime
            - subjects
            type: object
        required:
        - status
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: secretsources.keyferry.io
spec:
  group: keyferry.io
  names:
    categories:
    - keyferry
    kind: SecretSource
    listKind: SecretSourceList
    plural: secretsources
    singular: secretsource
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.store
      name: Store
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.lastCheckTime
      name: Checked
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SecretSource says where secrets are kept and who may have which.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: SecretSourceSpec is one store and the rules for reading it.
            properties:
              access:
                description: Access lists who may read what. Nothing else is allowed.
                  The first rule that matches decides the identity and the role.
                items:
                  description: AccessRule allows paths to the callers that meet all
                    of its conditions.
                  properties:
                    allow:
                      description: Allow is read, the default, for stored secrets,
                        and issue for Vault's other engines.
                      items:
                        description: A Verb is a sort of path that a rule allows.
                        enum:
                        - read
                        - issue
                        type: string
                      maxItems: 2
                      minItems: 1
                      type: array
                    identity:
                      description: 'Identity is keyferry, the default, or workload:
                        the store then sees the caller''s own ServiceAccount, and
                        its own policy decides.'
                      enum:
                      - keyferry
                      - workload
                      type: string
                    namespaceSelector:
                      description: NamespaceSelector matches namespaces by their labels.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    namespaces:
                      description: Namespaces are names, in which * stands for any
                        text.
                      items:
                        pattern: ^[a-z0-9*-]{1,63}$
                        type: string
                      maxItems: 1000
                      minItems: 1
                      type: array
                    paths:
                      description: |-
                        Paths are patterns: * is any text within one segment, ** is one or more segments, and {namespace}
                        is the caller's. {namespace} must stand between characters that no namespace can hold, such as / or _.
                      items:
                        maxLength: 1024
                        minLength: 1
                        pattern: ^(\{namespace\}[^{}A-Za-z0-9*-])?([^{}]|[^{}A-Za-z0-9*-](\{namespace\}[^{}A-Za-z0-9*-])+)*([^{}A-Za-z0-9*-]\{namespace\})?$|^\{namespace\}$
                        type: string
                      maxItems: 100
                      minItems: 1
                      type: array
                    role:
                      description: |-
                        Role is the Vault role, AWS role, Google service account or Azure client ID to read as.
                        It may hold {namespace} and, with identity: workload, {serviceAccount}.
                      maxLength: 2048
                      type: string
                    roles:
                      description: Roles are those that a reference may pick with
                        ?role=. They are written like role, and * stands for any text.
                      items:
                        maxLength: 2048
                        minLength: 1
                        type: string
                      maxItems: 100
                      minItems: 1
                      type: array
                    serviceAccounts:
                      description: ServiceAccounts narrows the rule to pods that run
                        as one of these. It then serves no SyncedSecret, unless identity
                        is workload.
                      items:
                        pattern: ^[a-z0-9.-]{1,253}$
                        type: string
                      maxItems: 1000
                      minItems: 1
                      type: array
                  required:
                  - paths
                  type: object
                  x-kubernetes-validations:
                  - message: 'say whom the rule is for: set namespaces, which may
                      be [''*''], or namespaceSelector'
                    rule: has(self.namespaces) || has(self.namespaceSelector)
                  - message: 'a reference may pick a role only if the store itself
                      checks the caller: set identity to workload, or remove roles'
                    rule: '!has(self.roles) || has(self.identity) && self.identity
                      == ''workload'''
                maxItems: 500
                type: array
              awsParameterStore:
                description: AWSParameterStore is AWS Systems Manager Parameter Store
                  in one region.
                properties:
                  auth:
                    description: 'Auth is by default the identity of keyferry''s pods:
                      IRSA, EKS Pod Identity or the node''s.'
                    properties:
                      externalID:
                        description: ExternalID is sent whenever keyferry's own identity
                          assumes a role.
                        maxLength: 1224
                        type: string
                      none:
                        description: 'None says that keyferry has no identity here,
                          so only access rules with identity: workload can read.'
                        type: boolean
                      role:
                        description: Role is the ARN of a role to assume, unless an
                          access rule names another.
                        maxLength: 2048
                        pattern: ^arn:[a-z-]+:iam::[0-9]{12}:role/.+$
                        type: string
                      secretRef:
                        description: SecretRef names a Secret with the keys AWS_ACCESS_KEY_ID,
                          AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN.
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'with none, keyferry has no identity of its own: remove
                        secretRef, role and externalID, or remove none'
                      rule: '!(has(self.none) && self.none) || !(has(self.secretRef)
                        || has(self.role) || has(self.externalID))'
                  caBundle:
                    description: CABundle is PEM certificates to trust besides the
                      public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                  endpoint:
                    description: Endpoint replaces the service's public address, as
                      for a VPC or FIPS endpoint.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                  region:
                    description: Region is one such as eu-west-1.
                    maxLength: 64
                    pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                    type: string
                  stsEndpoint:
                    description: STSEndpoint replaces the public address of STS, where
                      roles are assumed.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                required:
                - region
                type: object
              awsSecretsManager:
                description: AWSSecretsManager is AWS Secrets Manager in one region.
                properties:
                  auth:
                    description: 'Auth is by default the identity of keyferry''s pods:
                      IRSA, EKS Pod Identity or the node''s.'
                    properties:
                      externalID:
                        description: ExternalID is sent whenever keyferry's own identity
                          assumes a role.
                        maxLength: 1224
                        type: string
                      none:
                        description: 'None says that keyferry has no identity here,
                          so only access rules with identity: workload can read.'
                        type: boolean
                      role:
                        description: Role is the ARN of a role to assume, unless an
                          access rule names another.
                        maxLength: 2048
                        pattern: ^arn:[a-z-]+:iam::[0-9]{12}:role/.+$
                        type: string
                      secretRef:
                        description: SecretRef names a Secret with the keys AWS_ACCESS_KEY_ID,
                          AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN.
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'with none, keyferry has no identity of its own: remove
                        secretRef, role and externalID, or remove none'
                      rule: '!(has(self.none) && self.none) || !(has(self.secretRef)
                        || has(self.role) || has(self.externalID))'
                  caBundle:
                    description: CABundle is PEM certificates to trust besides the
                      public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                  endpoint:
                    description: Endpoint replaces the service's public address, as
                      for a VPC or FIPS endpoint.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                  region:
                    description: Region is one such as eu-west-1.
                    maxLength: 64
                    pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                    type: string
                  stsEndpoint:
                    description: STSEndpoint replaces the public address of STS, where
                      roles are assumed.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                required:
                - region
                type: object
              azure:
                description: Azure is one Azure Key Vault.
                properties:
                  address:
                    description: Address is the vault's, such as https://example.vault.azure.net.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host, with no user name,
                        path or query
                      rule: self.matches('^https://[^/@?# ]+/?$')
                  auth:
                    description: Auth is by default the workload identity of keyferry's
                      pods.
                    properties:
                      clientID:
                        description: ClientID is by default the workload identity's.
                        maxLength: 256
                        minLength: 1
                        type: string
                      none:
                        description: 'None says that keyferry has no identity here,
                          so only access rules with identity: workload can read.'
                        type: boolean
                      secretRef:
                        description: SecretRef names a Secret with the key AZURE_CLIENT_SECRET.
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      tenantID:
                        description: 'TenantID is by default that of keyferry''s own
                          workload identity. Access rules with identity: workload
                          need it set.'
                        maxLength: 256
                        pattern: ^[A-Za-z0-9.-]+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: a client secret needs tenantID and clientID
                      rule: '!has(self.secretRef) || (has(self.tenantID) && has(self.clientID))'
                    - message: 'with none, keyferry has no identity of its own: set
                        tenantID, and remove secretRef and clientID'
                      rule: '!(has(self.none) && self.none) || has(self.tenantID)
                        && !has(self.secretRef) && !has(self.clientID)'
                  authorityHost:
                    description: AuthorityHost replaces https://login.microsoftonline.com,
                      as for a sovereign cloud.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host, with no user name,
                        path or query
                      rule: self.matches('^https://[^/@?# ]+/?$')
                  caBundle:
                    description: CABundle is PEM certificates to trust besides the
                      public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                required:
                - address
                type: object
              gcp:
                description: GCP is Google Cloud Secret Manager in one project.
                properties:
                  auth:
                    description: Auth is by default the identity of keyferry's pods,
                      such as Workload Identity.
                    properties:
                      none:
                        description: 'None says that keyferry has no identity here,
                          so only access rules with identity: workload can read.'
                        type: boolean
                      role:
                        description: Role is the email of a service account to impersonate,
                          unless an access rule names another.
                        maxLength: 256
                        pattern: ^[\w.-]+@[\w.-]+$
                        type: string
                      secretRef:
                        description: SecretRef names a Secret with a service account's
                          JSON key under key.json.
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'with none, keyferry has no identity of its own: remove
                        secretRef and role, or remove none'
                      rule: '!(has(self.none) && self.none) || !(has(self.secretRef)
                        || has(self.role))'
                  caBundle:
                    description: CABundle is PEM certificates to trust besides the
                      public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                  endpoint:
                    description: Endpoint replaces Secret Manager's public address,
                      as for Private Service Connect.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host, with no user name,
                        path or query
                      rule: self.matches('^https://[^/@?# ]+/?$')
                  iamEndpoint:
                    description: IAMEndpoint replaces https://iamcredentials.googleapis.com,
                      where service accounts are impersonated.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host, with no user name,
                        path or query
                      rule: self.matches('^https://[^/@?# ]+/?$')
                  location:
                    description: Location, such as europe-west1, selects that region's
                      regional secrets. Without it they are the global ones.
                    maxLength: 64
                    pattern: ^[a-z][a-z0-9-]*$
                    type: string
                  project:
                    description: Project is the project's ID or number.
                    maxLength: 128
                    pattern: ^[a-z0-9][a-z0-9.:-]*$
                    type: string
                  stsEndpoint:
                    description: STSEndpoint replaces https://sts.googleapis.com,
                      where workloads' tokens are exchanged.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host, with no user name,
                        path or query
                      rule: self.matches('^https://[^/@?# ]+/?$')
                  workloadIdentityProvider:
                    description: |-
                      WorkloadIdentityProvider is what takes this cluster's ServiceAccount tokens, for access rules with identity: workload.
                      It is projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME or,
                      for GKE's own pool, the cluster: projects/ID/locations/LOCATION/clusters/NAME.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME
                        or, on GKE, projects/ID/locations/LOCATION/clusters/NAME
                      rule: self.matches('^projects/([0-9]+/locations/global/workloadIdentityPools/[a-z0-9-]+/providers|[a-z][a-z0-9-]*/locations/[a-z0-9-]+/clusters)/[a-z0-9-]+$')
                required:
                - project
                type: object
                x-kubernetes-validations:
                - message: with auth.none only workloads can read, which needs workloadIdentityProvider
                  rule: '!(has(self.auth) && has(self.auth.none) && self.auth.none)
                    || has(self.workloadIdentityProvider)'
              kubernetes:
                description: Kubernetes is the Secrets of one namespace.
                properties:
                  namespace:
                    description: Namespace must be in the chart's readSecretsIn, and
                      cannot be keyferry's own.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                    type: string
                required:
                - namespace
                type: object
              maxLeasesPerNamespace:
                description: MaxLeasesPerNamespace is how many issued values one namespace
                  may have at once. The default is 1000.
                format: int32
                minimum: 1
                type: integer
              maxStale:
                description: |-
                  MaxStale is how long the last good value is served to new pods while the store is
                  unreachable or throttling. The default is 1h, and 0s turns this off.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be written like 0s, 30m or 1h
                  rule: self.matches('^([0-9]{1,5}(ms|s|m|h))+$')
              onePassword:
                description: OnePassword is a 1Password Connect server.
                properties:
                  address:
                    description: Address is the Connect server's, such as http://onepassword-connect.onepassword:8080.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                  auth:
                    description: OnePasswordAuth is who keyferry is to Connect.
                    properties:
                      secretRef:
                        description: SecretRef names a Secret with the key OP_CONNECT_TOKEN.
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  caBundle:
                    description: CABundle is PEM certificates to trust in place of
                      the public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                required:
                - address
                - auth
                type: object
              refreshInterval:
                description: |-
                  RefreshInterval is how often a secret in use is read again.
                  The default is 1m, or 5m for stores that bill per call.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be 1s or more, written like 30s, 5m or 1h
                  rule: self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self)
                    >= duration('1s')
              sealedSecrets:
                description: SealedSecrets is the SealedSecrets in each caller's own
                  namespace.
                properties:
                  keysNamespace:
                    description: KeysNamespace holds the sealing keys. It is usually
                      kube-system, and must be in the chart's readSecretsIn.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                    type: string
                required:
                - keysNamespace
                type: object
              vault:
                description: Vault is HashiCorp Vault or OpenBao.
                properties:
                  address:
                    description: Address is the server's, such as https://vault.example.com:8200.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be written like https://host:8200, with no user
                        name or query
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                  auth:
                    description: VaultAuth names exactly one way to log in.
                    properties:
                      appRole:
                        description: AppRole logs in with a role ID and a secret ID.
                        properties:
                          mountPath:
                            description: MountPath is the method's path under auth/.
                              The default is the method's name.
                            maxLength: 256
                            pattern: ^[\w-][\w.-]*(/[\w-][\w.-]*)*$
                            type: string
                          roleID:
                            description: RoleID is the role's ID, not its name.
                            maxLength: 256
                            minLength: 1
                            type: string
                          secretRef:
                            description: SecretRef holds the secret ID, which must
                              allow any number of uses.
                            properties:
                              key:
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - roleID
                        - secretRef
                        type: object
                      jwt:
                        description: JWT shows the same token to the jwt auth method.
                        properties:
                          mountPath:
                            description: MountPath is the method's path under auth/.
                              The default is the method's name.
                            maxLength: 256
                            pattern: ^[\w-][\w.-]*(/[\w-][\w.-]*)*$
                            type: string
                          role:
                            description: Role is the one to log in as, unless an access
                              rule names another.
                            maxLength: 256
                            minLength: 1
                            type: string
                        required:
                        - role
                        type: object
                      kubernetes:
                        description: Kubernetes shows keyferry's ServiceAccount token,
                          whose audience is "vault", to the kubernetes auth method.
                        properties:
                          mountPath:
                            description: MountPath is the method's path under auth/.
                              The default is the method's name.
                            maxLength: 256
                            pattern: ^[\w-][\w.-]*(/[\w-][\w.-]*)*$
                            type: string
                          role:
                            description: Role is the one to log in as, unless an access
                              rule names another.
                            maxLength: 256
                            minLength: 1
                            type: string
                        required:
                        - role
                        type: object
                      tokenSecretRef:
                        description: TokenSecretRef holds a Vault token, which keyferry
                          renews if it is renewable.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'name exactly one way to log in: kubernetes, jwt, appRole
                        or tokenSecretRef'
                      rule: '[has(self.kubernetes), has(self.jwt), has(self.appRole),
                        has(self.tokenSecretRef)].exists_one(set, set)'
                  caBundle:
                    description: CABundle is PEM certificates to trust in place of
                      the public authorities.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM text that holds -----BEGIN CERTIFICATE-----,
                        not base64 of it
                      rule: self.contains('-----BEGIN CERTIFICATE-----')
                  namespace:
                    description: Namespace is the Vault namespace that holds both
                      the auth method and the mounts.
                    maxLength: 1024
                    pattern: ^[!-~]+$
                    type: string
                required:
                - address
                - auth
                type: object
            type: object
            x-kubernetes-validations:
            - message: 'name exactly one store: vault, awsSecretsManager, awsParameterStore,
                gcp, azure, onePassword, sealedSecrets or kubernetes'
              rule: '[has(self.vault), has(self.awsSecretsManager), has(self.awsParameterStore),
                has(self.gcp), has(self.azure), has(self.onePassword), has(self.sealedSecrets),
                has(self.kubernetes)].exists_one(set, set)'
          status:
            description: SecretSourceStatus is what the reconciler last saw of the
              store.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastCheckTime:
                description: LastCheckTime is the reconciler's heartbeat. It moves
                  once per refresh interval.
                format: date-time
                type: string
              refreshed:
                description: Refreshed is the last value of the keyferry.io/refresh
                  annotation that has been acted on.
                type: string
              store:
                description: Store is the kind of store that the spec names.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: syncedsecrets.keyferry.io
spec:
  group: keyferry.io
  names:
    categories:
    - keyferry
    kind: SyncedSecret
    listKind: SyncedSecretList
    plural: syncedsecrets
    singular: syncedsecret
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.lastChangeTime
      name: Changed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SyncedSecret keeps the Secret of the same name current.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: SyncedSecretSpec is what a Secret is to hold. Keys, labels
              and annotations that it does not name are left alone.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations are put on the Secret.
                type: object
              data:
                additionalProperties:
                  description: A Value is a reference, SOURCE:PATH#FIELD, or a template
                    that holds references.
                  maxLength: 16384
                  type: string
                  x-kubernetes-validations:
                  - message: write a reference such as vault:secret/db#password, or
                      a template; plain text goes under literals
                    rule: self.contains(':') || self.contains('<%')
                description: Data maps each key to a reference or a template.
                maxProperties: 500
                type: object
                x-kubernetes-validations:
                - message: a key is made of letters, digits, -, _ and .
                  rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
              dataFrom:
                description: DataFrom lists references whose fields each become a
                  key. Later entries win, and data and literals win over them.
                items:
                  description: A Value is a reference, SOURCE:PATH#FIELD, or a template
                    that holds references.
                  maxLength: 16384
                  type: string
                  x-kubernetes-validations:
                  - message: write a reference such as vault:secret/db#password, or
                      a template; plain text goes under literals
                    rule: self.contains(':') || self.contains('<%')
                maxItems: 500
                type: array
              labels:
                additionalProperties:
                  type: string
                description: Labels are put on the Secret.
                type: object
              literals:
                additionalProperties:
                  type: string
                description: Literals are keys whose text is no secret.
                maxProperties: 500
                type: object
                x-kubernetes-validations:
                - message: a key is made of letters, digits, -, _ and .
                  rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
              onDelete:
                description: OnDelete is Keep, the default, or Delete to remove the
                  Secret with this object or when its namespace is deselected.
                enum:
                - Keep
                - Delete
                type: string
              serviceAccountName:
                description: 'ServiceAccountName is whom the store sees under an access
                  rule with identity: workload. It is in the Secret''s namespace.'
                pattern: ^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$
                type: string
              type:
                description: Type is the Secret's. The default is Opaque.
                type: string
                x-kubernetes-validations:
                - message: 'keyferry makes no token Secret: use another type'
                  rule: '!(self in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token''])'
            type: object
            x-kubernetes-validations:
            - message: 'say what the Secret holds: set data, dataFrom or literals'
              rule: has(self.data) || has(self.dataFrom) || has(self.literals)
          status:
            description: SyncedSecretStatus says whether the Secret is current. It
              changes only when something has.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endTime:
                description: EndTime is when the first of the Secret's issued values
                  ends, however it is renewed.
                format: date-time
                type: string
              lastChangeTime:
                description: LastChangeTime is when the Secret's content last changed.
                format: date-time
                type: string
              namespaces:
                description: Namespaces is how many of a ClusterSyncedSecret's namespaces
                  are current, such as 11/12.
                type: string
              refreshed:
                description: Refreshed is the last value of the keyferry.io/refresh
                  annotation that has been acted on.
                type: string
              version:
                description: Version is the store's version of each secret that was
                  last synced, in the order of their names.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: workloadstatuses.keyferry.io
spec:
  group: keyferry.io
  names:
    kind: WorkloadStatus
    listKind: WorkloadStatusList
    plural: workloadstatuses
    singular: workloadstatus
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .workload.kind
      name: Kind
      type: string
    - jsonPath: .workload.name
      name: Workload
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.until
      name: Until
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          WorkloadStatus is the reconciler's answer to whether one workload has the present values. Only keyferry writes it.
          The answer is as recent as the Heartbeat says.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: A Verdict is how a workload stands, and why.
            properties:
              lastUpdate:
                description: LastUpdate is keyferry's own record of its last restart
                  or reload.
                type: string
              message:
                type: string
              objects:
                description: Objects are the Secrets and ConfigMaps that are followed
                  for it, such as secret/db.
                items:
                  type: string
                type: array
              pod:
                description: Pod is one in the worst state.
                type: string
              pods:
                additionalProperties:
                  format: int32
                  type: integer
                description: Pods counts the pods by state, those that are draining
                  or missing too.
                type: object
              reason:
                type: string
              releasable:
                description: Releasable is set while a new value of the keyferry.io/release
                  annotation would end the wait.
                type: boolean
              released:
                description: Released is the last value of the keyferry.io/release
                  annotation that has been used up.
                type: string
              rotations:
                description: Rotations name those that it is stale for.
                items:
                  type: string
                type: array
              staleSince:
                description: StaleSince is when a pod was first found to hold an old
                  value.
                format: date-time
                type: string
              state:
                description: A State is how a workload or a pod stands.
                type: string
              trial:
                description: Trial is the workload that this one waits for, or whose
                  failure holds it.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - namespace
                type: object
              until:
                description: Until is when the wait ends at the latest, if that is
                  known.
                format: date-time
                type: string
              uses:
                description: Uses are the references of its pods and of its template.
                  UsesMore is set if they did not all fit.
                items:
                  description: A Use is one reference.
                  properties:
                    endTime:
                      description: EndTime is when the first of the issued values
                        that its pods hold ends, however it is renewed.
                      format: date-time
                      type: string
                    pinned:
                      description: Pinned is set if it names a version whose content
                        is not the latest.
                      type: boolean
                    reference:
                      type: string
                    versions:
                      description: Versions are those that its pods were given.
                      items:
                        type: string
                      type: array
                    via:
                      description: Via is the synced Secret through which the workload
                        gets it.
                      type: string
                  required:
                  - reference
                  type: object
                type: array
              usesMore:
                type: boolean
            required:
            - state
            type: object
          workload:
            description: A Workload names whatever is at the top of some pods, even
              a bare pod.
            properties:
              apiVersion:
                type: string
              kind:
                type: string
              name:
                type: string
              namespace:
                type: string
            required:
            - apiVersion
            - kind
            - name
            - namespace
            type: object
        required:
        - status
        - workload
        type: object
    served: true
    storage: true
    subresources: {}
