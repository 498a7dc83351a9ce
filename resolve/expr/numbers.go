package expr

import (
	"cmp"
	"errors"
	"math/big"
	"slices"
	"strconv"
)

var errNotInteger = errors.New("it works on whole decimal numbers of up to 64 bits: check the value, and the order of the arguments")

// integers fails where Sprig would take zero.
func integers(texts []string) ([]int64, error) {
	numbers := make([]int64, len(texts))
	for i, text := range texts {
		var err error
		if numbers[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return nil, errNotInteger
		}
	}
	return numbers, nil
}

func arithmetic(operate func(result, a, b *big.Int) *big.Int) runner {
	return onJSON(func(in input) (string, error) {
		numbers, err := integers(in.arguments)
		if err != nil {
			return "", err
		}
		result := big.NewInt(numbers[0])
		for _, number := range numbers[1:] {
			if !operate(result, result, big.NewInt(number)).IsInt64() {
				return "", errNotInteger
			}
		}
		return result.String(), nil
	})
}

// comparison is true for the given results of cmp.Compare.
func comparison(accepted ...int) runner {
	return onJSON(func(in input) (string, error) {
		numbers, err := integers(in.arguments)
		if err != nil {
			return "", err
		}
		return strconv.FormatBool(slices.Contains(accepted, cmp.Compare(numbers[0], numbers[1]))), nil
	})
}
