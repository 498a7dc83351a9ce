package expr

import (
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What a byte of work, or of a template's text, may really take. They are checked on every input,
// so a step that is not charged shows long before it is large enough to pass the limits.
const (
	timePerWork   = 100 * time.Nanosecond
	memoryPerWork = 8
	workPerText   = 64
	// slack is for what a process does once, and for the garbage of earlier inputs.
	slack = 1 << 20
)

// endless runs its body a billion times, with $many, $large, $deep, $zeros and a variable $a.
func endless(body string) string {
	return `<% $many := secret "s:many" %><% $large := secret "s:large" %><% $deep := secret "s:deep" %><% $zeros := secret "s:zeros#n" %><% $a := "a" %>` +
		`<% range $many %><% range $many %><% range $k, $v := $many %>` + body + `<% end %><% end %><% end %>`
}

var costlyBodies = []string{
	``,
	`<% continue %>`,
	`<% $a = $v %>`,
	`<% $a = printf "%s%s" $a $a %>`,
	`<% $a = list $a %>`,
	`<% $a = dict "a" $a "b" $a %>`,
	`<% $a = quote $a %>`,
	`<% $a = shellQuote $a %>`,
	`<% $large %>`,
	`<% if $zeros %><% end %>`,
	`<% if eq $large $large %><% end %>`,
	`<% $a = $deep.a.a.a.a.a.a.a.a %>`,
	`<% $a = merge $deep $deep %>`,
	`<% $a = get $many $large %>`,
	`<% $a = keys $many %>`,
	`<% range $large | replace "xx" "1," | printf "[%s]" | replace "x" "1" %><% end %>`,
	`<% $a = toShell $many %>`,
	`<% $a = toYaml $many %>`,
	`<% $a = omit $many $k %>`,
	`<% $a = splitList "" $zeros | sortAlpha | join "" %>`,
	`<% $a = snakecase $large | camelcase | title %>`,
	`<% $a = trimAll "éüöäx" $large %>`,
	`<% $a = regexReplaceAll "0*1|0" $zeros "" %>`,
	`<% $a = regexReplaceAll "" $k $large %>`,
	`<% $a = regexMatch "(0?){20}0{20}1" $zeros %>`,
	`<% with secret "s:tls" %><% $a = toPkcs12 "" .key .leaf %><% end %>`,
	`<% $a = htpasswd "a" "b" %>`,
}

func costlySecrets(t require.TestingT) secrets {
	fields := make([]string, 1000)
	for i := range fields {
		fields[i] = fmt.Sprintf(`"k%d": %d`, i, i)
	}
	store := pemSecrets(t)
	maps.Copy(store, sample)
	store["many"] = data("{" + strings.Join(fields, ",") + "}")
	store["deep"] = data(strings.Repeat(`{"a":`, 2000) + "1" + strings.Repeat("}", 2000))
	store["zeros"] = data(`{"n": 0.` + strings.Repeat("0", 5000) + "}")
	return store
}

// used is the processor time and the memory that the process has taken so far. The clock would depend on the machine's load.
func used(t *testing.T) (time.Duration, uint64) {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return time.Duration(usage.Utime.Nano()), memory.TotalAlloc
}

// checkLimits parses and computes any text with what is left of the budget.
func checkLimits(t *testing.T, store secrets, text string, budget int) error {
	e := store.evaluator()
	e.work = maxWork - budget
	timeBefore, memoryBefore := used(t)
	value, err := ParseValue(text)
	if err == nil {
		require.NotEmpty(t, value.References)
		lookup := e.Lookup
		e.Lookup = func(ref Reference) (*Document, error) {
			require.True(t, slices.Contains(value.References, ref), "access is checked for the declared references")
			return lookup(ref)
		}
		content, present, failure := e.Evaluate(value)
		require.LessOrEqual(t, len(content), MaxValueSize)
		require.True(t, present || failure != nil || value.MayBeAbsent)
		err = failure
	}
	timeAfter, memoryAfter := used(t)
	if err != nil && !strings.Contains(text, "p@ss") {
		require.NotContains(t, err.Error(), "p@ss")
	}

	work := min(e.work, maxWork) - (maxWork - budget) + workPerText*len(text) + slack
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		work *= 30
	}
	require.Less(t, timeAfter-timeBefore, time.Duration(work)*timePerWork, text)
	require.Less(t, memoryAfter-memoryBefore, uint64(work*memoryPerWork), text)
	return err
}

func TestNoLoopOutlastsTheBudget(t *testing.T) {
	store := costlySecrets(t)
	for _, body := range costlyBodies {
		err := checkLimits(t, store, endless(body), 4*MaxValueSize)
		assert.ErrorContains(t, err, "bytes", body)
	}
}

func TestTheLongestTemplatesAreCheapToParse(t *testing.T) {
	const start = `<% $a := secret "s:none?optional=true" %>`
	for _, shape := range [][4]string{
		{"<% $a", "|and $a", "", " %>"},
		{"<% ", "(", ")", " %>"},
		{"<% ", "(not ", ")", " %>"},
		{"", "<%if $a%>", "<%end%>", ""},
		{"", "<%$b:=$a%>", "", ""},
		{"<% $a", ".a", "", " %>"},
		{"<% $a", `|regexFind "(?i)` + strings.Repeat(`[^B-z]`, 80) + `"`, "", " %>"},
		{"<% $a", `|regexFind "a{900}b{900}"`, "", " %>"},
	} {
		count := (MaxTemplateLength - 100) / len(shape[1]+shape[2])
		middle := ""
		if shape[2] == ")" {
			count, middle = min(count, 9000), "$a"
		}
		text := start + shape[0] + strings.Repeat(shape[1], count) + middle + strings.Repeat(shape[2], count) + shape[3]
		assert.NoError(t, checkLimits(t, sample, text, maxWork), shape[1])
	}
}

func FuzzTemplate(f *testing.F) {
	for _, values := range []map[string]string{goodValues, badValues, controlValues} {
		for text := range values {
			f.Add(text, uint8(63))
		}
	}
	for _, body := range costlyBodies {
		f.Add(endless(body), uint8(0))
	}
	for _, call := range helmCalls {
		f.Add(`<% with dict "a" (secret "s:db#password") "b" "" "n" 1 "list" (list 1) "object" (secret "s:db") %><% `+call+` %><% end %>`, uint8(63))
	}
	store := costlySecrets(f)
	// Earlier values of the pod may have left any part of the budget.
	f.Fuzz(func(t *testing.T, text string, sixtyFourths uint8) {
		_ = checkLimits(t, store, text, int(sixtyFourths%64+1)*(maxWork/64))
	})
}
