# Generated from crates/api/src/crd/policy.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: startpolicies.rampmeter.dev
spec:
  group: rampmeter.dev
  names:
    categories:
    - rampmeter
    kind: StartPolicy
    plural: startpolicies
    singular: startpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Rules for starting pods, on top of rampmeter's automatic budget.
        properties:
          spec:
            description: >-
              Rules for starting pods. Every policy that selects a paced pod applies to it,
              on top of the automatic budget.
            properties:
              after:
                description: |-
                  Hold the selected pods until the pods that match these are Ready, and such Jobs have succeeded. Outside a wake,
                  one Ready pod is enough.
                items:
                  properties:
                    namespaceSelector:
                      description: >-
                        Where to look for them. Without it, the policy's namespaceSelector; without
                        that, the held pod's namespace.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements that must all be met.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For In and NotIn.
                                items:
                                  type: string
                                nullable: true
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: must be given for In and NotIn, and only for those
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          nullable: true
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present.
                          nullable: true
                          type: object
                      type: object
                    podSelector:
                      description: The pods that must be Ready first. They need not be paced.
                      properties:
                        matchExpressions:
                          description: Requirements that must all be met.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For In and NotIn.
                                items:
                                  type: string
                                nullable: true
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: must be given for In and NotIn, and only for those
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          nullable: true
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present.
                          nullable: true
                          type: object
                      type: object
                  required:
                  - podSelector
                  type: object
                maxItems: 32
                nullable: true
                type: array
              boost:
                description: |-
                  Start new pods with their CPU limits raised, and give each its own limits back once it has started. {} is enough.
                  It needs the chart value boost.enabled.
                nullable: true
                properties:
                  cpu:
                    description: |-
                      The highest that a container's limit is raised to, such as 4 or 1500m. Without it, 2 or twice its own limit,
                      whichever is more.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a quantity above 0, such as 8, 500m or 16Gi
                      rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                type: object
              cluster:
                description: Limits on all the selected pods together.
                nullable: true
                properties:
                  maxStarting:
                    description: The most pods between their release and Ready.
                    format: int32
                    maximum: 1000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxStartingRequests:
                    description: >-
                      The most that starting pods request together, overhead included. A larger pod
                      goes alone.
                    nullable: true
                    properties:
                      cpu:
                        description: Such as 8 or 500m.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a quantity above 0, such as 8, 500m or 16Gi
                          rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                      memory:
                        description: Such as 16Gi.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a quantity above 0, such as 8, 500m or 16Gi
                          rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                    type: object
                  rate:
                    description: "A sliding window: no span of `per` holds more than `pods` starts."
                    nullable: true
                    properties:
                      per:
                        description: "The window, such as 1m: 1s to 24h."
                        maxLength: 32
                        pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                        type: string
                        x-kubernetes-validations:
                        - message: must be 1s to 24h
                          rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                      pods:
                        description: How many pods may start.
                        format: int32
                        maximum: 10000.0
                        minimum: 1.0
                        type: integer
                    required:
                    - per
                    - pods
                    type: object
                type: object
              doNotDisrupt:
                description: >-
                  Keep Karpenter from consolidating a node while selected pods are held or
                  starting on it.
                nullable: true
                type: boolean
              holdAt:
                description: |-
                  Node, the default, holds new pods on their node with an init container. Scheduling holds them before they have
                  one, with a scheduling gate and by cluster, after and spread alone.
                enum:
                - Node
                - Scheduling
                nullable: true
                type: string
              maxWait:
                description: |-
                  The longest that a pod is held, before a random 0 to 50% is added: 1s to 24h. Without it, the installation's
                  maxWait, lengthened as far as a rate or spread needs.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                type: string
                x-kubernetes-validations:
                - message: must be 1s to 24h
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
              minPatience:
                description: |-
                  Give each app container and sidecar of new pods at least this long before a probe kills its start: 1s to 24h.
                  It holds even where longer probes are off.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                type: string
                x-kubernetes-validations:
                - message: must be 1s to 24h
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
              namespaceSelector:
                description: The namespaces whose pods it applies to. Without it, every paced namespace.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: must be given for In and NotIn, and only for those
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present.
                    nullable: true
                    type: object
                type: object
              perNode:
                description: Limits on the selected pods of each node.
                nullable: true
                properties:
                  headroom:
                    description: "The part of the node's CPU that starts leave free for serving pods: 0% to 99%."
                    nullable: true
                    pattern: ^[0-9]{1,2}%$
                    type: string
                  maxStarting:
                    description: The most pods between their release and Ready.
                    format: int32
                    maximum: 1000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxStartingRequests:
                    description: >-
                      The most that starting pods request together, overhead included. A larger pod
                      goes alone.
                    nullable: true
                    properties:
                      cpu:
                        description: Such as 8 or 500m.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a quantity above 0, such as 8, 500m or 16Gi
                          rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                      memory:
                        description: Such as 16Gi.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a quantity above 0, such as 8, 500m or 16Gi
                          rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                    type: object
                  rate:
                    description: "A sliding window: no span of `per` holds more than `pods` starts."
                    nullable: true
                    properties:
                      per:
                        description: "The window, such as 1m: 1s to 24h."
                        maxLength: 32
                        pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                        type: string
                        x-kubernetes-validations:
                        - message: must be 1s to 24h
                          rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                      pods:
                        description: How many pods may start.
                        format: int32
                        maximum: 10000.0
                        minimum: 1.0
                        type: integer
                    required:
                    - per
                    - pods
                    type: object
                type: object
              podSelector:
                description: The pods that it applies to. Without it, every paced pod in those namespaces.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: must be given for In and NotIn, and only for those
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present.
                    nullable: true
                    type: object
                type: object
              rebalance:
                description: |-
                  Replace the selected pods while they are held, if an idle node would have them Ready much sooner. They are steered
                  too. It needs the chart value rebalance.enabled.
                nullable: true
                type: boolean
              rescue:
                description: |-
                  Evict the selected pods when they are killed because they start together, so that they come back paced. It needs
                  the chart value rescue.enabled.
                nullable: true
                type: boolean
              spread:
                description: Hold each pod for a random time up to this, such as 30s. At most 24h.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                type: string
                x-kubernetes-validations:
                - message: must be at most 24h
                  rule: duration(self) <= duration('24h')
              steer:
                description: >-
                  Give new pods a preference against nodes on which they would start much later
                  than elsewhere.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-validations:
            - fieldPath: .perNode
              message: "can't be used with holdAt: Scheduling, which holds pods before they have a node"
              rule: "!has(self.perNode) || !has(self.holdAt) || self.holdAt != 'Scheduling'"
          status:
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready is False, and says why, where the policy can't be used and is ignored. Matched is False where a selector
                  has matched no pod.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              departedStarts:
                description: >-
                  Starts that a rate still counts though their pods are gone, kept for the next
                  controller.
                items:
                  properties:
                    began:
                      format: date-time
                      type: string
                    node:
                      type: string
                    uid:
                      type: string
                  required:
                  - began
                  - node
                  - uid
                  type: object
                nullable: true
                type: array
              held:
                description: Selected pods that are waiting, for whatever reason.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this tells of.
                format: int64
                nullable: true
                type: integer
              starting:
                description: Selected pods between their release and Ready.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: StartPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
