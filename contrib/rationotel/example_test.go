package rationotel_test

import (
	"net/http"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

func ExampleObserve() {
	limiter := ration.NewLimiter(16, rationotel.Observe(rationotel.Options{Name: "github"}))
	client := &http.Client{Transport: &ration.Transport{Limiter: limiter}}

	client.CloseIdleConnections()
	// Output:
}
