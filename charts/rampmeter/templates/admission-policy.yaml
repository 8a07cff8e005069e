{{- if .Values.admissionPolicy.enabled }}
# RBAC can only grant whole objects. This narrows the controller's rights to the fields that are its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  # The API server's defaults are spelt out, so that GitOps tools see no drift.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize], operations: [UPDATE], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:rampmeter'
  # An object is a Pod or a Secret. Without dyn(), the type checker warns of each field that only one of them has.
  variables:
    - {name: isDelete, expression: "request.operation == 'DELETE'"}
    - {name: isPod, expression: "request.resource.resource == 'pods' && !variables.isDelete"}
    - name: isReplaceable
      expression: >-
        dyn(oldObject).spec.?initContainers.orValue([]).exists(init,
          init.name == 'rampmeter' && !has(init.command) && init.?args[?0].orValue('') == 'wait') &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) &&
          owner.kind in ['ReplicaSet', 'StatefulSet', 'ReplicationController', 'Job']) &&
        dyn(oldObject).?status.?containerStatuses.orValue([]).all(app, app.restartCount == 0 &&
          !app.?state.?running.hasValue() && !app.?state.?terminated.hasValue() && !app.?lastState.?terminated.hasValue())
    - {name: isResize, expression: "request.?subResource.orValue('') == 'resize'"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: labelsAfter, expression: "object.metadata.?labels.orValue({})"}
    - {name: labelsBefore, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: ownLabel, expression: "request.namespace == '{{ .Release.Namespace }}' ? 'rampmeter.dev/movable' : ''"}
    - name: shield
      expression: >-
        'rampmeter.dev/shield' in variables.before &&
        variables.before[?'karpenter.sh/do-not-disrupt'].orValue('') == variables.before['rampmeter.dev/shield'] ?
        ['rampmeter.dev/shield', 'karpenter.sh/do-not-disrupt'] : []
    - {name: containersAfter, expression: "dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([])"}
    - {name: containersBefore, expression: "dyn(oldObject).spec.containers + dyn(oldObject).spec.?initContainers.orValue([])"}
  validations:
    - message: rampmeter may delete only a workload's pod that has its waiter and whose app has never run
      expression: "!variables.isDelete || variables.isReplaceable"
    - message: rampmeter may resize a pod only to take back the CPU limit that it lent
      expression: >-
        !variables.isResize ||
        dyn(object).spec.?resources == dyn(oldObject).spec.?resources &&
        variables.containersAfter.all(after, variables.containersBefore.all(before, before.name != after.name || before == after ||
          after.?resizePolicy == before.?resizePolicy &&
          after.resources.?requests == before.resources.?requests &&
          size(after.resources.?limits.orValue({})) == size(before.resources.?limits.orValue({})) &&
          before.resources.?limits.orValue({}).all(key, key == 'cpu' || after.resources.limits[?key] == before.resources.limits[?key]) &&
          [variables.before[?('boost.rampmeter.dev/' + before.name)].orValue('').split(' to ')].all(loan,
            size(loan) == 2 && quantity(before.resources.limits.cpu) == quantity(loan[1]) &&
            [quantity(after.resources.limits.cpu)].all(limit,
              limit.isLessThan(quantity(loan[1])) && (limit == quantity(loan[0]) ||
                limit.isGreaterThan(quantity(loan[0])) && limit == quantity(after.resources.requests.cpu))))))
    - message: rampmeter may not change a pod's spec, but to lift its own scheduling gate
      expression: >-
        !variables.isPod || variables.isResize || dyn(object).spec == dyn(oldObject).spec ||
        dyn(object).spec.?schedulingGates.orValue([]).map(gate, gate.name) ==
          dyn(oldObject).spec.?schedulingGates.orValue([]).map(gate, gate.name).filter(name, name != 'rampmeter.dev/start') &&
        dyn(object).spec.all(key, key == 'schedulingGates' ||
          key in dyn(oldObject).spec && dyn(oldObject).spec[key] == dyn(object).spec[key]) &&
        dyn(oldObject).spec.all(key, key == 'schedulingGates' || key in dyn(object).spec)
    - message: rampmeter may change no label but rampmeter.dev/movable on its own pods
      expression: >-
        !variables.isPod ||
        variables.labelsAfter.all(key, key == variables.ownLabel ||
          key in variables.labelsBefore && variables.labelsBefore[key] == variables.labelsAfter[key]) &&
        variables.labelsBefore.all(key, key in variables.labelsAfter)
    - message: rampmeter may not change a pod's owners or finalizers
      expression: >-
        !variables.isPod ||
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        (object.metadata.?finalizers == oldObject.metadata.?finalizers ||
          variables.isReplaceable && object.metadata.?finalizers.orValue([]) ==
            oldObject.metadata.?finalizers.orValue([]).filter(name, name != 'batch.kubernetes.io/job-tracking'))
    - message: rampmeter may change no annotation but its ticket, and take off none but its shield
      expression: >-
        !variables.isPod ||
        variables.after.all(key, key == 'rampmeter.dev/ticket' ||
          key in variables.before && variables.before[key] == variables.after[key]) &&
        variables.before.all(key, key in variables.after || key in variables.shield)
    - message: rampmeter may write no Secret but its certificate
      expression: >-
        variables.isPod || variables.isDelete ||
        object.metadata.name == 'rampmeter-tls' && dyn(object).type in ['Opaque', 'kubernetes.io/tls']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
spec:
  policyName: rampmeter
  validationActions: [Deny]
{{- end }}
