package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/usage"
)

// A busy node reads a Secret well before the container starts, so a change in between has been missed.
func TestAContainerThatIsSlowToStartMayHoldTheOldValue(t *testing.T) {
	changed := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for startedAfter, mayBeOld := range map[time.Duration]bool{time.Second: true, 6 * time.Second: true, 3 * time.Minute: true, time.Hour: false} {
		p := slimPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(changed.Add(-time.Minute))},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{}}}}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
				State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(changed.Add(startedAfter))}},
			}}},
		})
		at, hasRead := p.readAt(usage.Variable)
		assert.True(t, hasRead)
		assert.Equal(t, mayBeOld, at.Before(changed), "started %s after the change", startedAfter)
	}
}

func TestOnlyAContainerThatStartedDuringAnEditMayHoldIt(t *testing.T) {
	from := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	needed, all := usage.Use{Key: "a"}, usage.Use{Optional: true}
	for name, c := range map[string]struct {
		harm             record.Harm
		use              usage.Use
		created, started time.Duration
		mayHold          bool
	}{
		"before":           {record.Overwritten, needed, -time.Minute, -time.Second, false},
		"during":           {record.Overwritten, needed, -time.Minute, 0, true},
		"slow to start":    {record.Overwritten, needed, 0, time.Minute, true},
		"slow pull":        {record.Overwritten, usage.Use{Key: "a", Way: usage.SubPath}, 0, time.Hour, true},
		"created after":    {record.Overwritten, needed, 2 * time.Second, 3 * time.Second, false},
		"restarted later":  {record.Overwritten, needed, -time.Minute, time.Hour, false},
		"another key":      {record.Overwritten, usage.Use{Key: "b"}, 0, 0, false},
		"needs the key":    {record.Removed, needed, 0, 0, false},
		"takes what is in": {record.Removed, all, 0, 0, true},
		"needs the Secret": {record.Deleted, all, 0, 0, false},
		"needs nothing":    {record.Deleted, usage.Use{Optional: true, OptionalSecret: true}, 0, 0, true},
	} {
		p := &pod{details: &details{starts: []time.Time{from.Add(-time.Second), from.Add(c.started)}}}
		p.CreationTimestamp = metav1.NewTime(from.Add(c.created))
		edit := record.Edit{Harm: c.harm, Keys: []string{"a"}, From: metav1.NewTime(from), Until: metav1.NewTime(from.Add(2 * time.Second))}
		assert.Equal(t, c.mayHold, p.mayHaveRead(edit, c.use), name)
	}
}
