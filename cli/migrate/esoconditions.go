package migrate

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
)

// admit narrows an audience to what the store's conditions allow, so that moving gives nobody more.
func (s *store) admit(audience v1alpha1.AccessRule) (narrowed []v1alpha1.AccessRule, err error) {
	if len(s.conditions) == 0 {
		return []v1alpha1.AccessRule{audience}, nil
	}
	for _, condition := range s.conditions {
		switch {
		case audience.Namespaces != nil && condition.names(audience.Namespaces[0]):
			return []v1alpha1.AccessRule{audience}, nil
		case audience.Namespaces != nil:
		case len(condition.NamespaceRegexes) > 0:
			return nil, errors.New("its store admits namespaces by regular expression, which no access rule can: use namespaces or namespaceSelector there")
		case len(condition.Namespaces) > 0:
			narrowed = append(narrowed, v1alpha1.AccessRule{Namespaces: condition.Namespaces, NamespaceSelector: audience.NamespaceSelector})
		}
		if condition.NamespaceSelector != nil {
			narrowed = append(narrowed, v1alpha1.AccessRule{Namespaces: audience.Namespaces, NamespaceSelector: both(condition.NamespaceSelector, audience.NamespaceSelector)})
		}
	}
	if len(narrowed) == 0 {
		return nil, errors.New("its store's conditions do not admit its namespace: add the namespace there, or remove this object")
	}
	return narrowed, nil
}

func (c storeCondition) names(namespace string) bool {
	return slices.Contains(c.Namespaces, namespace) ||
		slices.ContainsFunc(c.NamespaceRegexes, func(pattern *regexp.Regexp) bool { return pattern != nil && pattern.MatchString(namespace) })
}

// both selects what each of two selectors does. The second may be nil.
func both(a, b *metav1.LabelSelector) *metav1.LabelSelector {
	merged := a.DeepCopy()
	if b == nil {
		return merged
	}
	merged.MatchExpressions = append(merged.MatchExpressions, b.MatchExpressions...)
	for _, key := range slices.Sorted(maps.Keys(b.MatchLabels)) {
		merged.MatchExpressions = append(merged.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{b.MatchLabels[key]}})
	}
	return merged
}
