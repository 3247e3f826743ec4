package observe

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

type closeCounter struct{ closed int }

func (c *closeCounter) Close() { c.closed++ }

func withPassword(password string) delivery.Connection {
	return delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{Secret: &delivery.Secret{Data: map[string][]byte{"password": []byte(password)}}}}
}

func TestAClientIsKeptUntilItsSecretChangesAndClosedAfterItsLastUse(t *testing.T) {
	var c Client[*closeCounter]
	var opened []*closeCounter
	open := func(delivery.Connection) (*closeCounter, error) {
		opened = append(opened, &closeCounter{})
		return opened[len(opened)-1], nil
	}
	require.NoError(t, c.Update(withPassword("one"), open))
	require.NoError(t, c.Update(withPassword("one"), open))
	require.Len(t, opened, 1)

	assert.True(t, c.Use(func(inUse *closeCounter) {
		require.NoError(t, c.Update(withPassword("two"), open))
		assert.Zero(t, inUse.closed, "a rotation does not cut a write short")
	}))
	assert.Equal(t, []*closeCounter{{closed: 1}, {closed: 0}}, opened)

	refused := errors.New("no password")
	assert.ErrorIs(t, c.Update(withPassword(""), func(delivery.Connection) (*closeCounter, error) { return nil, refused }), refused)
	assert.False(t, c.Use(func(*closeCounter) {}), "the old login is not kept")
	assert.Equal(t, 1, opened[1].closed)
}
