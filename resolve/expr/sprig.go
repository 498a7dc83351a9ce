package expr

import (
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/Masterminds/sprig/v3"
)

// sprigWork is how many times over a function of Sprig's may write its input, as quote does.
const sprigWork = 4

// library is Helm's own. The table of functions takes only those whose time and result grow in line with their input.
var library = sync.OnceValue(sprig.GenericFuncMap)

func sprigText(name string) runner { return onText(callSprig(name)) }

func sprigTest(name string) runner { return onJSON(callSprig(name)) }

func callSprig(name string) func(input) (string, error) {
	return func(in input) (result string, err error) {
		for _, argument := range in.arguments {
			if err := in.evaluator.spend(sprigWork * len(argument)); err != nil {
				return "", err
			}
		}
		// Sprig counts on text/template to catch its panics, whose text may tell of the value.
		defer func() {
			if recover() != nil {
				err = errors.New("the arguments do not fit the value: check their order, and that no position is past its end")
			}
		}()
		return callWithText(name, in)
	}
}

func callWithText(name string, in input) (string, error) {
	before := in.arguments[:len(in.arguments)-1]
	switch call := library()[name].(type) {
	case func(string) string:
		return call(in.subject), nil
	case func(string, string) string:
		return call(before[0], in.subject), nil
	case func(string, string) bool:
		return strconv.FormatBool(call(before[0], in.subject)), nil
	case func(int, string) string:
		numbers, err := integers(before)
		if err != nil {
			return "", err
		}
		return call(int(numbers[0]), in.subject), nil
	case func(int, int, string) string:
		numbers, err := integers(before)
		if err != nil {
			return "", err
		}
		return call(int(numbers[0]), int(numbers[1]), in.subject), nil
	case func(...any) string:
		arguments := make([]any, len(in.arguments))
		for i, argument := range in.arguments {
			arguments[i] = argument
		}
		return call(arguments...), nil
	default:
		return "", fmt.Errorf("keyferry cannot call a %T", call)
	}
}
