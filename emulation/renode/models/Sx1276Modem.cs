namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Linq;

    /// <summary>The SX1276's modes, and what its LoRa modem does in them (datasheet 4.1).</summary>
    public sealed partial class Sx1276
    {
        public void AntennaSwitched()
        {
            if(sending != null && shield.AntennaTransmits == false)
            {
                Violation("the antenna was switched to the receiver during a transmission");
            }
        }

        /// <summary>Ends whatever the modem was doing.</summary>
        private void Enter(Mode next)
        {
            var now = board.Now;
            if(sending != null)
            {
                sending.End = Math.Min(sending.End, now);
                board.Report("sent", sending.Start, sending.End, sending.End == sending.FullEnd, (long)modem.FrequencyHz,
                    modem.SpreadingFactor, Convert.ToHexString(sending.Payload));
            }
            timeInMode[(int)mode] += now - modeSince;
            modeSince = now;
            mode = next;
            sending = receiving = null;
            isSearching = false;
            registers[ModemStat] = ModemClear;
            step.Cancel();
            timeout.Cancel();
        }

        private void Start(Mode next)
        {
            if(mode == Mode.Sleep)
            {
                oscillatorAt = board.Now + OscillatorStart;
            }
            var isTuned = mode == (next == Mode.Tx ? Mode.FsTx : Mode.FsRx);
            var tunedAt = Math.Max(board.Now, Math.Max(isTuned ? modeSince : board.Now, oscillatorAt) + SynthesiserStart);
            Enter(next);
            if(next == Mode.Sleep)
            {
                Array.Clear(fifo, 0, fifo.Length);
            }
            if(!IsActive)
            {
                return;
            }
            modem = ReadModem();
            var fault = SettingsFault();
            if(fault != null)
            {
                Violation(fault);
            }
            else if(next == Mode.Tx)
            {
                step.Set(tunedAt + RampTimes[registers[PaRamp] & 15], Transmit);
            }
            else
            {
                step.Set(tunedAt + ReceiverStart, next == Mode.Cad ? (Action)Detect : Listen);
            }
        }

        private Modem ReadModem() => new Modem
        {
            FrequencyHz = (registers[Frf] << 16 | registers[Frf + 1] << 8 | registers[Frf + 2]) * 32e6 / (1 << 19),
            BandwidthHz = Bandwidths.ElementAtOrDefault(registers[ModemConfig1] >> 4),
            CodingRate = registers[ModemConfig1] >> 1 & 7,
            ImplicitHeader = (registers[ModemConfig1] & 1) != 0,
            SpreadingFactor = registers[ModemConfig2] >> 4,
            HasCrc = (registers[ModemConfig2] & 4) != 0,
            LowDataRate = (registers[ModemConfig3] & 8) != 0,
            PreambleSymbols = registers[Preamble] << 8 | registers[Preamble + 1],
            PayloadLength = registers[PayloadLength],
            SyncWord = registers[SyncWord],
            // The transmitter's bit is set for plain chirps, the receiver's for inverted ones.
            InvertsIq = mode == Mode.Tx ? (registers[InvertIq] & 1) == 0 : (registers[InvertIq] & 0x40) != 0,
        };

        private int TimeoutSymbols => (registers[ModemConfig2] & 3) << 8 | registers[SymbTimeoutLsb];

        private string SettingsFault()
        {
            var rules = new (bool IsBroken, string Text)[]
            {
                (modem.FrequencyHz < 862e6 || modem.FrequencyHz > 1020e6, "the frequency is outside the band from 862 to 1020 MHz"),
                (modem.BandwidthHz == 0 || modem.CodingRate < 1 || modem.CodingRate > 4, "the bandwidth or coding rate is reserved"),
                (modem.SpreadingFactor < (modem.ImplicitHeader ? 6 : 7) || modem.SpreadingFactor > 12, "the spreading factor is not allowed"),
                (modem.Symbols(1) > 16000 && !modem.LowDataRate, "symbols over 16 ms need LowDataRateOptimize"),
                (modem.PreambleSymbols < 6, "the preamble must have at least 6 symbols"),
                (registers[HopPeriod] != 0 || (registers[ModemConfig2] & 8) != 0, "hopping and continuous sending are not modelled"),
                (mode == Mode.RxSingle && TimeoutSymbols < 4, "the receive timeout must be at least 4 symbols"),
                (mode == Mode.Tx && modem.PayloadLength == 0, "the payload length must not be 0"),
                (mode == Mode.Tx && registers[PaConfig] >= 0x80, "PA_BOOST has no antenna on this shield"),
            };
            return rules.FirstOrDefault(rule => rule.IsBroken).Text;
        }

        private void Finish(Irq flags)
        {
            Enter(Mode.Standby);
            Raise(flags);
        }

        private void Transmit()
        {
            if(shield.AntennaTransmits != true)
            {
                Violation("transmission with the antenna not switched to the transmitter");
            }
            var payload = Enumerable.Range(registers[FifoTxBaseAddr], modem.PayloadLength).Select(index => fifo[(byte)index]);
            sending = new Frame { Modem = modem, Payload = payload.ToArray(), Start = board.Now, End = board.Now + modem.Airtime };
            step.Set(sending.End, () => Finish(Irq.TxDone));
            Air.Begin(sending);
        }

        private bool Hears(Frame frame) => shield.AntennaTransmits == false && modem.Sees(frame.Modem);

        /// <summary>CAD listens for 2^SF + 32 chips, then computes for a little less than a symbol.</summary>
        private void Detect()
        {
            var from = board.Now;
            var to = from + modem.Symbols(1 + 32.0 / (1 << modem.SpreadingFactor));
            step.Set(to, () =>
            {
                var isBusy = Air.Frames.Any(frame =>
                    Hears(frame) && frame.Start <= from && to <= Math.Min(frame.End, frame.Start + frame.Modem.PreambleTime));
                step.Set(to + modem.Symbols(CadComputeSymbols), () => Finish(Irq.CadDone | (isBusy ? Irq.CadDetected : Irq.None)));
            });
        }

        private void Listen()
        {
            rxAddress = registers[FifoRxBaseAddr];
            if(mode == Mode.RxSingle)
            {
                timeout.Set(board.Now + modem.Symbols(TimeoutSymbols), () =>
                {
                    if(receiving == null)
                    {
                        Finish(Irq.RxTimeout);
                    }
                });
            }
            Search();
        }

        /// <summary>Looks for a preamble, unless a single reception's time has run out meanwhile.</summary>
        private void Search()
        {
            if(mode == Mode.RxSingle && !timeout.IsSet)
            {
                Finish(Irq.RxTimeout);
                return;
            }
            receiving = null;
            isSearching = true;
            registers[ModemStat] = RxOngoing;
            foreach(var frame in Air.Frames)
            {
                Consider(frame);
            }
        }

        private void Consider(Frame frame)
        {
            if(!isSearching || !Hears(frame))
            {
                return;
            }
            var lockAt = board.Now + modem.Symbols(LockSymbols);
            if(lockAt <= Math.Min(frame.End, frame.Start + modem.Symbols(frame.Modem.PreambleSymbols)))
            {
                isSearching = false;
                step.Set(lockAt, () => Lock(frame));
            }
        }

        private void Lock(Frame frame)
        {
            receiving = frame;
            lockedAt = board.Now;
            registers[ModemStat] = RxOngoing | SignalDetected | SignalSynchronised;
            var synchronisedAt = frame.Start + frame.Modem.PreambleTime;
            if(frame.Modem.SyncWord != modem.SyncWord)
            {
                step.Set(synchronisedAt, Search);
                return;
            }
            step.Set(synchronisedAt + modem.Symbols(HeaderSymbols), EndHeader);
        }

        private void EndHeader()
        {
            var sender = receiving.Modem;
            if(sender.ImplicitHeader != modem.ImplicitHeader || sender.PayloadLength > registers[MaxPayloadLength]
                || !Air.IsIntact(receiving, lockedAt, board.Now))
            {
                Search();
                return;
            }
            registers[ModemStat] |= (byte)(HeaderValid | sender.CodingRate << 5);
            registers[HopChannel] = (byte)(sender.HasCrc ? CrcOnPayload : 0);
            step.Set(receiving.FullEnd + RxDoneLags[modem.SpreadingFactor - 6], EndPayload);
            Raise(modem.ImplicitHeader ? Irq.None : Irq.ValidHeader);
        }

        /// <summary>A damaged payload reaches the FIFO too. Only the CRC flag tells it from a good one.</summary>
        private void EndPayload()
        {
            var isGood = modem.Decodes(receiving.Modem) && Air.IsIntact(receiving, lockedAt, receiving.FullEnd);
            var flags = Irq.RxDone | (!isGood && receiving.Modem.HasCrc ? Irq.CrcError : Irq.None);
            registers[FifoRxCurrentAddr] = rxAddress;
            registers[RxNbBytes] = (byte)receiving.Payload.Length;
            registers[PktSnrValue] = 4 * Air.SnrDb;
            registers[PktRssiValue] = (byte)Math.Round((Air.RssiDbm + 157) * 15 / 16.0);
            foreach(var value in receiving.Payload)
            {
                fifo[rxAddress++] = (byte)(isGood ? value : value ^ board.Random.Next(1, 256));
            }
            if(mode == Mode.RxSingle)
            {
                Finish(flags);
                return;
            }
            Search();
            Raise(flags);
        }

        // In microseconds: TS_OSC, TS_FS and TS_RE.
        private const long OscillatorStart = 250, SynthesiserStart = 60, ReceiverStart = 71;

        /// <summary>How much of the programmed preamble the receiver must hear.</summary>
        private const int LockSymbols = 5;
        private const int HeaderSymbols = 8;
        private const double CadComputeSymbols = 0.65;
        private const byte SignalDetected = 1, SignalSynchronised = 2, RxOngoing = 4, HeaderValid = 8, ModemClear = 16;
        private const byte CrcOnPayload = 0x40;

        private static readonly double[] Bandwidths = { 7800, 10400, 15600, 20800, 31250, 41700, 62500, 125000, 250000, 500000 };
        private static readonly long[] RampTimes = { 3400, 2000, 1000, 500, 250, 125, 100, 62, 50, 40, 31, 25, 20, 15, 12, 10 };

        /// <summary>From a frame's end to RxDone at SF6 to SF12. The datasheet is silent; LMIC lists these.</summary>
        private static readonly long[] RxDoneLags = { 0, 0, 1648, 3265, 7049, 13641, 31189 };

        private readonly Alarm step = new Alarm();
        private readonly Alarm timeout = new Alarm();
        private Modem modem;
        private Frame sending, receiving;
        private bool isSearching;
        private long lockedAt;
        private byte rxAddress;
    }
}
