"""One tiny (X, y) as old libraries pickle it: compressed, then in base 64."""

OLD_PICKLES = {
    "Python 2.7, NumPy 1.16, pandas 0.24, protocol 0": (
        "eNq1VE2PmzAQvc+vqKqqyaXIxjYGqVJXveXQHJrrSsgQB9ESYgFpN/++byC7TTYN7aVSUGDejOfrPS/L9rgPp6g8"
        "dD7aH5uhdl3nTpR3vjy0/dAdy4GCoOXkR+12woOk5UrQEGLaLIoFBYV3TV+DgZ0xRauYf0NI6By7HU7BU7C03Cx2"
        "KWJSwhHwHkKGSCnGsM3iIyApab1erz5IGh/OJGMqVkLA4fFJiD8/u/Txye5mcPHpPijEwwyYzoByLlLqOXD22PIu"
        "+OYu8vYu8u4u8v6BR84rlJqKsjyEEwhQXbHg0MEF2y2DAwn6iTG972rf02b6CxK7zvPiWINHbZ7TofjmmT/S0hpn"
        "p7zljJbbEPMa870f3NYNDsljcKYJMbOpdXvPFkWuh9Ozg6bqJn3dDr5rXdNHe9e6yncopW6rxn9uDuX3L5MNsQax"
        "YwlxghJiMJCTpfTqsK1/8n1UuN5T3vqf+YotCM9u0k6eoDUaL2nVDok+OyvB/SmJRs6Vq5gqGKtnxShFFY9asVzU"
        "b73AklA1qqNmdSj7Ig/Fk1PZhT60uNGHlhf6sHM0ZzbP4sMcytlZ11pR0VdY07rHBzejDTkMVifXDWs7Nay5C51d"
        "NGwEkIz+puqXR/6Dz1zdhodpcI9wmQZ74NVW08oMCPZ6VcZMlRumjbGXlafXlf/feZuM71FxMe9EoqIkxry3IWFS"
        "iEjqSMI30dxNYmBzIClbsA+QHWIqWBajybLcknR0zeC6r7ocIGNWXIu4b+qSr+1pKHyx8xRtjAKs4lN/uOY4JrIY"
        "Ifbbux4VWoNyoV9c+gwlSDLdFvxl6dxJAceUol/Y590A"
    ),
    "Python 2.7, NumPy 1.16, pandas 0.24, protocol 2": (
        "eNp1k91z0kAUxROgFOJXVVSqVWtba6o2FsWKWi3WT5qRhzj7yMRNWEnGEDjJRuWBUR9axv/WR990SVZnWnUf8pu5"
        "e/fcu/dsvuTcMOkPR4Y7iJjRTwLu0yiiI82OmDsIYx4lLtegZFla2M12oZrKHnJEdZCfoGBhRjdVM2/mzNwERZnc"
        "5aMh0zBLcu8aKJmKqU5QtqDpZp6oWzjSbrd3f4qVfkyF46jzjbxV0vXjc8bv2xmVZoaS5JxkRbIquSC5KLkkuSK5"
        "2sQxjuOOO6TiLnF27ZhFPou1NxlwYu0r5sY4qZOy3WecdimnONXBaVIIaZ+hQsmMnQbPHJDxQ86ikAax0ach7bFI"
        "SPphL2A7wcB9/zqLaTgr5M/pHVQPHe6yTyw2HBozzQ7ZR7s1jWiY/2eamLDo1tVaId+sy8zzY1zQSSHtbMFTvNSj"
        "i54w6JKFy6lBe1j0hB9+A1cyP5YsLEs/Vv7y46rwozorDShJliWxynHN8SrtZB+6hTXawfXfRW9Mi960sC6LGt6y"
        "UJIHFVU5uHCLY8MR52vevCcucVv3/rR/Z6pUt3BXKm2mSv/t6R5HQ/Z038IDOsZDUtwwanWjhq0xHonxUDE+PPaq"
        "pOhMbYmx3UFzjCc6KfV7kS1iMXZc23YSX/wMoW1rceC74h0/FRPLT2f2zMJzUvxAg0QovfDWE5rEHC8dUrDFi8cr"
        "UsweFFrTTpx97Bq/AIml868="
    ),
    "Python 3.8, NumPy 1.19, pandas 1.1, protocol 5": (
        "eNqNUktLw0AQblNba0WQ4qH4QkQkIgQrIh4ERU8a7EHPJW7abTeYbEt24+NQ1INWYW8d/Z0evekk2WoVD85hv9nZ"
        "mZ2Zb+Yu/zKdyySiyjwKujdWoxNSC1Uaeg1Qk04r7ARu1GrREAZgvp5nRuX9NsW3PW3YT6GocVrjjMaKxnmNSxqX"
        "Na5oXN0HlU/qQWzKmy7F5Mpo7cDzUx9OwbRzKrsLtVrt+AMlOeyMBNfO2YZt9EFlD0Gioyp3CW8SkbYlsCkqQBXO"
        "UmUAa/fQA1ONOUE7BLU46uxxSUNOfGEFhJM2DTGwfObxtk8P/E7j4iS1pp+YdVCVn9FNek2F5RJBQZUcTq+co9gW"
        "NzL3l+cX56UjLre3hs5JeU0iCTDDfK1onsc1FjVOaARWUIY3QhMr/UXSA7CphJ4xTgIKtegRL6T+I8VQsr/uwFa/"
        "P4hjFtgSFsmW/1ffSDBb14l7OJINq7plVdN2CfIBbFYV3JhoAfXEXLgkfhQ/bKoijsvBNxxJ0Y08X3oc1bzwvUa8"
        "KXYG9yAbMxCRSGDHOGBcIswy3IAJJ6CSJLRiB+tE5YmUOOFeUpT7CNYnuiD0xw=="
    ),
}
