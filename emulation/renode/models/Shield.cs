namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using Antmicro.Renode.Core;

    /// <summary>The SX1276MB1MAS: the wires between the board's pins and the radio.</summary>
    public sealed class Shield : IPeripheral
    {
        public Shield(IMachine machine, Gpio gpio, int nss, int mosi, int miso, int sck, int nreset, int antennaSwitch,
            int dio0, int dio1, int dio2, int dio3)
        {
            this.gpio = gpio;
            this.nss = nss;
            this.nreset = nreset;
            this.antennaSwitch = antennaSwitch;
            bus = (sck, mosi, miso);
            dios = new[] { dio0, dio1, dio2, dio3 };
            Radio = new Sx1276(Board.Of(machine), this);
            gpio.Changed += Follow;
        }

        public Sx1276 Radio { get; }
        public bool IsFitted { get; set; }

        /// <summary>True joins the antenna to the transmitter, false to the receiver, null to neither.</summary>
        public bool? AntennaTransmits => gpio.Level(antennaSwitch);

        /// <summary>A reset of the processor does not reach the radio.</summary>
        public void Reset() { }

        public void PowerOn()
        {
            isLive = IsFitted;
            if(isLive)
            {
                Radio.PowerOn();
            }
        }

        public void PowerOff()
        {
            isLive = false;
            Radio.PowerOff();
        }

        public bool IsWiredTo(long sck, long mosi, long miso) => bus == (sck, mosi, miso);

        public byte Exchange(byte sent)
        {
            if(isLive && gpio.Level(nss) == false)
            {
                return Radio.Exchange(sent);
            }
            return (byte)(gpio.Level(bus.Miso) == true ? 0xFF : 0);
        }

        public void SetDio(int number, bool level) => gpio.Drive(dios[number], isLive ? (bool?)level : null);

        private void Follow(int pin)
        {
            if(!isLive)
            {
                return;
            }
            if(pin == nss)
            {
                Radio.EndTransaction();
            }
            else if(pin == nreset)
            {
                Radio.HoldInReset(gpio.Level(nreset) == false);
            }
            else if(pin == antennaSwitch)
            {
                Radio.AntennaSwitched();
            }
        }

        private readonly Gpio gpio;
        private readonly int nss, nreset, antennaSwitch;
        private readonly (int Sck, int Mosi, int Miso) bus;
        private readonly int[] dios;
        private bool isLive;
    }
}
